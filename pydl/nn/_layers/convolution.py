"""Convolutions over sequences, images and volumes."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from pydl._core.ops import convolution
from pydl._core.ops._shared.planes import per_axis
from pydl._core.ops.creation import empty
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_choice, checked_sizes, checked_tensor
from pydl.errors import ArgumentError
from pydl.nn import functional as F
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn.functional._pooling import Sizes
from pydl.nn.parameter import Parameter

_CONVOLUTIONS = convolution.conv1d, convolution.conv2d, convolution.conv3d
_TRANSPOSES = convolution.conv_transpose1d, convolution.conv_transpose2d, convolution.conv_transpose3d


class _Filters(Module):
    """The settings and parameters of a convolution in either direction. The constructor is that of the usual one."""

    _dims: ClassVar[int]
    transposed: ClassVar[bool]
    bias: Parameter | None
    padding: tuple[int, ...] | str
    output_padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.in_channels = checked_size(self, "in_channels", in_channels)
        self.out_channels = checked_size(self, "out_channels", out_channels)
        self.kernel_size = self._per_axis("kernel_size", kernel_size, 1)
        self.stride, self.dilation = self._per_axis("stride", stride, 1), self._per_axis("dilation", dilation, 1)
        if isinstance(padding, str) and not self.transposed:
            self.padding = padding
            self._margins()  # Refuses a bad string now, not at the first call.
        else:
            self.padding = self._per_axis("padding", padding, 0)
        self.output_padding = (0,) * self._dims
        self.groups = checked_size(self, "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{type(self).__name__}: `groups` is {groups}, but it must divide both "
                f"in_channels={in_channels} and out_channels={out_channels}."
            )
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = checked_choice(self, "padding_mode", padding_mode, modes)
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = Parameter(empty(first, second // groups, *self.kernel_size, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self.reset_parameters()

    def _per_axis(self, name: str, value: Any, minimum: int) -> tuple[int, ...]:
        return per_axis(type(self).__name__, name, value, self._dims, minimum)

    def _margins(self) -> list[int]:
        """The padding as `F.pad` takes it, last axis first."""
        op = type(self).__name__
        pairs = convolution.padding_pairs(op, self.padding, self.kernel_size, self.stride, self.dilation)
        return [margin for pair in reversed(pairs) for margin in pair]

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within ± 1 / sqrt(n), for the n elements of `weight[0]`."""
        init._uniform_for_fan_in(self, math.prod(self.weight.shape[1:]))

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._dims, (1,) * self._dims
        options = [
            ("padding", self.padding, zeros),
            ("dilation", self.dilation, ones),
            ("output_padding", self.output_padding, zeros),
            ("groups", self.groups, 1),
            ("bias", self.bias is not None, True),
            ("padding_mode", self.padding_mode, "zeros"),
        ]
        changed = "".join(f", {name}={value}" for name, value, default in options if value != default)
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}{changed}"


class _Conv(_Filters):
    transposed = False

    def forward(self, input: Tensor) -> Tensor:
        convolve, padding = _CONVOLUTIONS[self._dims - 1], self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), "valid"
        return convolve(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Conv):
    """Slide filters along ([batch,] in_channels, length), giving ([batch,] out_channels, new length).

    new length = (length + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1
    """

    _dims = 1


class Conv2d(_Conv):
    """Slide filters over ([batch,] in_channels, height, width). Each axis changes size as in `Conv1d`."""

    _dims = 2


class Conv3d(_Conv):
    """Slide filters through ([batch,] in_channels, depth, height, width). Each axis changes size as in `Conv1d`."""

    _dims = 3


class _ConvTranspose(_Filters):
    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = self._per_axis("output_padding", output_padding, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size`, which may be a whole shape, takes the place of `output_padding`."""
        convolve = _TRANSPOSES[self._dims - 1]
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return convolve(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        checked_tensor(type(self).__name__, "input", input)
        output_size = checked_sizes(type(self).__name__, (output_size,))
        axes = zip(input.shape[-self._dims :], self.stride, self.padding, self.dilation, self.kernel_size, strict=False)
        least = [(size - 1) * step - 2 * zeros + gap * (taps - 1) + 1 for size, step, zeros, gap, taps in axes]
        most = [size + step - 1 for size, step in zip(least, self.stride, strict=False)]
        bounds = list(zip(least, output_size[-self._dims :], most, strict=False))
        if len(output_size) not in (self._dims, input.ndim) or not all(low <= n <= high for low, n, high in bounds):
            raise ArgumentError(
                f"{type(self).__name__}: `output_size` is {output_size}, but an input of shape "
                f"{tuple(input.shape)} gives sizes from {least} to {most}."
            )
        return tuple(size - low for low, size, _ in bounds)


class ConvTranspose1d(_ConvTranspose):
    """Spread each position of ([batch,] in_channels, length) over a window: the transpose of `Conv1d`.

    new length = (length - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1
    """

    _dims = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`. Each axis changes size as in `ConvTranspose1d`."""

    _dims = 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`. Each axis changes size as in `ConvTranspose1d`."""

    _dims = 3
