"""Layers that resize sequences, images and volumes, and have no parameters."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydl._core.ops import pooling
from pydl._core.tensor.tensor import Tensor
from pydl.nn._module.module import Module
from pydl.nn._module.settings import Settings
from pydl.nn.functional._pooling import OutputSizes, Sizes


class _Pool(Settings):
    _dims: ClassVar[int]


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(
            kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode
        )
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return pooling.max_pool(self._dims, input, *window, self.ceil_mode, self.return_indices)


class MaxPool1d(_MaxPool):
    """The maximum of each window of ([batch,] channels, length). The stride defaults to the window."""

    _dims = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window of ([batch,] channels, height, width). The stride defaults to the window."""

    _dims = 2


class MaxPool3d(_MaxPool):
    """The maximum of each window of ([batch,] channels, depth, height, width). The stride defaults to the window."""

    _dims = 3


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride, padding=padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        divisor = self.divisor_override if self._dims > 1 else None
        return pooling.avg_pool(self._dims, input, *window, self.count_include_pad, divisor)


class AvgPool1d(_AvgPool):
    """The mean of each window of ([batch,] channels, length)."""

    _dims = 1


class _AvgPoolWithDivisor(_AvgPool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        self.divisor_override = divisor_override


class AvgPool2d(_AvgPoolWithDivisor):
    """The mean of each window of ([batch,] channels, height, width), or its sum over `divisor_override`."""

    _dims = 2


class AvgPool3d(_AvgPoolWithDivisor):
    """`AvgPool2d` for ([batch,] channels, depth, height, width)."""

    _dims = 3


class _AdaptiveAvgPool(_Pool):
    def __init__(self, output_size: OutputSizes) -> None:
        super().__init__(output_size=output_size)

    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool(self._dims, input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average ([batch,] channels, length) to a length of `output_size`."""

    _dims = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average ([batch,] channels, height, width) to `output_size`. A size of None keeps that axis."""

    _dims = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for ([batch,] channels, depth, height, width)."""

    _dims = 3


class _AdaptiveMaxPool(_Pool):
    def __init__(self, output_size: OutputSizes, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return pooling.adaptive_max_pool(self._dims, input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover ([batch,] channels, length) evenly."""

    _dims = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of windows that cover ([batch,] channels, height, width) evenly. A size of None keeps that axis."""

    _dims = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for ([batch,] channels, depth, height, width)."""

    _dims = 3


class Upsample(Module):
    """Resize to `size` or by `scale_factor`, as `functional.interpolate` does."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pooling.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        target = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        return f"{target}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` of (batch, channels, height, width) by repeating pixels."""

    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample` of (batch, channels, height, width), which keeps the corner pixels as they are."""

    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
