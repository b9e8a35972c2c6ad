"""Pooling. A maximum is a Tensor, or with `return_indices` a pair: the values, and their flat indices in a channel."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from pydl._core.dispatch.op import public_op
from pydl._core.ops import pooling
from pydl._core.tensor.tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

Sizes: TypeAlias = int | Sequence[int]
OutputSizes: TypeAlias = int | Sequence[int | None]


@public_op
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, length), or NaN if it holds one."""
    return pooling.max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@public_op
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, height, width), or NaN if it holds one."""
    return pooling.max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@public_op
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of ([batch,] channels, length)."""
    return pooling.avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


@public_op
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ([batch,] channels, height, width), or its sum over `divisor_override`."""
    return pooling.avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@public_op
def adaptive_max_pool1d(input: Tensor, output_size: OutputSizes, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover ([batch,] channels, length) evenly."""
    return pooling.adaptive_max_pool(1, input, output_size, return_indices)


@public_op
def adaptive_max_pool2d(input: Tensor, output_size: OutputSizes, return_indices: bool = False) -> Any:
    """The maxima of windows that cover ([batch,] channels, height, width) evenly. A size of None keeps that axis."""
    return pooling.adaptive_max_pool(2, input, output_size, return_indices)


@public_op
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSizes) -> Tensor:
    """The means of `output_size` windows that cover ([batch,] channels, length) evenly."""
    return pooling.adaptive_avg_pool(1, input, output_size)


@public_op
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSizes) -> Tensor:
    """The means of windows that cover ([batch,] channels, height, width) evenly. A size of None keeps that axis."""
    return pooling.adaptive_avg_pool(2, input, output_size)


@public_op
def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, depth, height, width), or NaN if it holds one."""
    return pooling.max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@public_op
def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ([batch,] channels, depth, height, width), or its sum over `divisor_override`."""
    return pooling.avg_pool(3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@public_op
def adaptive_max_pool3d(input: Tensor, output_size: OutputSizes, return_indices: bool = False) -> Any:
    """The maxima of windows that cover ([batch,] channels, depth, height, width) evenly."""
    return pooling.adaptive_max_pool(3, input, output_size, return_indices)


@public_op
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSizes) -> Tensor:
    """The means of windows that cover ([batch,] channels, depth, height, width) evenly."""
    return pooling.adaptive_avg_pool(3, input, output_size)
