from collections.abc import Callable
from typing import TypeAlias

from pydl._core.tensor.tensor import Tensor

_Formula: TypeAlias = Callable[..., Tensor]

def unary(
    name: str,
    slope: _Formula,
    value: _Formula | str | None = None,
    *,
    on_integers: _Formula | str | None = None,
) -> Callable[[Tensor], Tensor]: ...
def unary_with_numbers(name: str, slope: _Formula, value: _Formula | str | None = None) -> _Formula: ...
def binary(
    name: str,
    slope_a: _Formula,
    slope_b: _Formula | None,
    kernel: str | None = None,
    *,
    on_integers: Callable[[str, Tensor], None] | bool | None = None,
) -> Callable[[Tensor | float, Tensor | float], Tensor]: ...
def ternary(name: str, *formulas: _Formula) -> _Formula: ...
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor: ...
