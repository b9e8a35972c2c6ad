from collections.abc import Callable

from pydl._core.tensor.tensor import Tensor, _Operand

__all__ = ["add", "div", "mul", "sub"]

def add(input: Tensor, other: _Operand, *, alpha: float = 1) -> Tensor: ...
def sub(input: Tensor, other: _Operand, *, alpha: float = 1) -> Tensor: ...
def mul(input: Tensor, other: _Operand) -> Tensor: ...
def div(input: Tensor, other: _Operand, *, rounding_mode: str | None = None) -> Tensor: ...
def attach_operator(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None: ...

class _Methods:
    add = add
    div = div
    mul = mul
    sub = sub
    divide = true_divide = div
    subtract = sub
