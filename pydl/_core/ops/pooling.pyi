from collections.abc import Sequence
from typing import Any, TypeAlias

from pydl._core.tensor.tensor import Tensor

__all__ = ["interpolate"]

_Sizes: TypeAlias = int | Sequence[int]

def max_pool(
    dims: int,
    input: Tensor,
    kernel_size: _Sizes,
    stride: _Sizes | None,
    padding: _Sizes,
    dilation: _Sizes,
    ceil_mode: bool,
    return_indices: bool,
) -> Any: ...
def avg_pool(
    dims: int,
    input: Tensor,
    kernel_size: _Sizes,
    stride: _Sizes | None,
    padding: _Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor: ...
def adaptive_max_pool(
    dims: int, input: Tensor, output_size: int | Sequence[int | None], return_indices: bool
) -> Any: ...
def adaptive_avg_pool(dims: int, input: Tensor, output_size: int | Sequence[int | None]) -> Tensor: ...
def interpolate(
    input: Tensor,
    size: _Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor: ...
