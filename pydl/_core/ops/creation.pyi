from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from pydl._core.dtypes import dtype as _DType
from pydl._core.tensor import Tensor, _DeviceLike

def from_numpy(array: NDArray[Any]) -> Tensor: ...
def tensor(
    data: Any, *, dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def as_tensor(data: Any, dtype: _DType | None = None, device: _DeviceLike = None) -> Tensor: ...
def full(
    size: Sequence[int],
    fill_value: float,
    *,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...
def full_like(
    input: Tensor,
    fill_value: float,
    *,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...
def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...
def empty(
    *size: int | Sequence[int], dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def empty_like(
    input: Tensor, *, dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def zeros(
    *size: int | Sequence[int], dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def zeros_like(
    input: Tensor, *, dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def ones(
    *size: int | Sequence[int], dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
def ones_like(
    input: Tensor, *, dtype: _DType | None = None, device: _DeviceLike = None, requires_grad: bool = False
) -> Tensor: ...
