from collections.abc import Callable
from typing import Any, TypeAlias

from pydl._core.tensor.tensor import Tensor

_Formula: TypeAlias = Callable[..., Tensor]

def unary(
    name: str,
    slope: _Formula | tuple[str, str],
    value: _Formula | str | None = None,
    *,
    on_integers: Callable[[Any, Any], Any] | None = None,
) -> Callable[[Tensor], Tensor]: ...
def binary(
    name: str,
    slope_a: _Formula | str | None,
    slope_b: _Formula | str | None,
    kernel: str | None = None,
    *,
    keeps_integers: bool = False,
    divides: bool = False,
) -> Callable[[Tensor, Tensor | float], Tensor]: ...
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor: ...
