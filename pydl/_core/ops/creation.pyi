from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from pydl._core.tensor.dtypes import dtype as _DType
from pydl._core.tensor.tensor import Tensor, _DeviceLike

__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "from_numpy", "full", "full_like", "ones", "ones_like", "tensor",
    "zeros", "zeros_like",
]  # fmt: skip

def makes_placeholders() -> bool: ...
def set_placeholder_mode(enabled: bool) -> None: ...
def from_numpy(array: NDArray[Any]) -> Tensor: ...
def tensor(
    data: Any, *, dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def as_tensor(data: Any, dtype: _DType | None = None, device: _DeviceLike = None) -> Tensor: ...
def full(
    size: Sequence[int],
    fill_value: Tensor | float,
    *,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...
def full_like(
    input: Tensor,
    fill_value: Tensor | float,
    *,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...
def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...
def empty(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...
def empty_like(
    input: Tensor, *, dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def legacy_tensor(dtype: _DType, data: tuple[Any, ...]) -> Tensor: ...

zeros = ones = empty
zeros_like = ones_like = empty_like
