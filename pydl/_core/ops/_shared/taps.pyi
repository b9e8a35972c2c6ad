from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Taps: TypeAlias = tuple[int, NDArray[Any], NDArray[Any], NDArray[Any]]

SINGLE: tuple[Any, ...]
table: Callable[[Any, tuple[Any, ...], bool], tuple[Any, ...]]

def sliding(
    size: int,
    count: int,
    kernel: int,
    stride: int,
    padding: int,
    dilation: int,
    count_padding: bool,
    divisor: int | None,
) -> _Taps: ...
def adaptive(size: int, count: int) -> _Taps: ...
def nearest(size: int, count: int, step: float, offset: float) -> _Taps: ...
def linear(size: int, count: int, step: float, offset: float) -> _Taps: ...
