"""Layers that shift and scale their input to a mean of 0 and a variance of 1, then apply a learned weight and bias."""

from collections.abc import Sequence

from pydl._core.ops.creation import empty, ones, zeros
from pydl._core.ops.norm import batch_norm, group_norm, layer_norm, rms_norm
from pydl._core.tensor.dtypes import int64
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance, checked_ndim, checked_tensor, require
from pydl.errors import ArgumentError, ShapeError
from pydl.nn import functional as F
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn._module.settings import Settings
from pydl.nn.parameter import Parameter


class _Norm(Module):
    weight: Parameter | None
    bias: Parameter | None

    def _start_parameters(
        self, shape: tuple[int, ...], device: DeviceArgument, dtype: DTypeArgument, **is_wanted: bool
    ) -> None:
        for name, wanted in is_wanted.items():
            self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None)
        self.reset_parameters()

    def _checked_shape(self, normalized_shape: int | Sequence[int]) -> tuple[int, ...]:
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        return tuple(checked_size(self, "normalized_shape", size) for size in sizes)

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0, where the layer has them."""
        for name, parameter in self.named_parameters(recurse=False):
            init.constant_(parameter, 0 if name == "bias" else 1)


class LayerNorm(_Norm):
    """Normalise over the last dimensions, which have the shape `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = self._checked_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = affine = elementwise_affine
        self._start_parameters(self.normalized_shape, device, dtype, weight=affine, bias=affine and bias)

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


class RMSNorm(_Norm):
    """y = x / sqrt(mean(x^2) + eps) * weight, over the last dimensions, which have the shape `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = self._checked_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._start_parameters(self.normalized_shape, device, dtype, weight=elementwise_affine)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class GroupNorm(_Norm):
    """Normalise each example of (batch, num_channels, ...) in `num_groups` equal runs of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_groups = checked_size(self, "num_groups", num_groups, 1)
        self.num_channels = checked_size(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise ArgumentError(f"GroupNorm: `num_groups` ({num_groups}) must divide `num_channels` ({num_channels}).")
        self.eps = eps
        self.affine = affine
        self._start_parameters((self.num_channels,), device, dtype, weight=affine, bias=affine and bias)

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"affine={self.affine}, bias={self.bias is not None}"
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, {affine}"


class _RunningNorm(_Norm):
    """The settings, parameters and running averages of a norm by channel. The defaults are those of batch norm."""

    _dimensions: tuple[int, ...]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = size = checked_size(self, "num_features", num_features)
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = tracks = track_running_stats
        self.register_buffer("running_mean", zeros(size, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("running_var", ones(size, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), device=device, dtype=int64) if tracks else None)
        self._start_parameters((size,), device, dtype, weight=affine, bias=affine and bias)

    def reset_running_stats(self) -> None:
        """Set the running mean to 0, the running variance to 1 and the count of batches to 0, if they are tracked."""
        for buffer, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if buffer is not None and self.track_running_stats:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        """`reset_running_stats`, and set the weight to 1 and the bias to 0, where the layer has them."""
        self.reset_running_stats()
        super().reset_parameters()

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_RunningNorm):
    def forward(self, input: Tensor) -> Tensor:
        if checked_tensor(type(self).__name__, "input", input).ndim not in self._dimensions:
            needed = " or ".join(map(str, self._dimensions))
            raise ShapeError(
                f"{type(self).__name__}: `input` has shape {tuple(input.shape)}, but needs {needed} dimensions."
            )
        mean, variance, counter = self.running_mean, self.running_var, self.num_batches_tracked
        if not self.training and mean is not None:
            return batch_norm(input, mean, variance, self.weight, self.bias, False, 0, self.eps)
        if not self.track_running_stats:
            mean = variance = counter = None
        momentum = self.momentum
        if momentum is None:
            momentum = 0 if counter is None else 1 / max(counter.item() + 1, 1)
        result = batch_norm(input, mean, variance, self.weight, self.bias, True, momentum, self.eps)
        if self.training and counter is not None:
            counter.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalise each feature of (batch, num_features) or (batch, num_features, length) over the other dimensions.

    Training uses the batch's mean and variance, and keeps running averages for evaluation to use. `momentum` is the
    weight of a new batch in those; None gives all batches equal weight.
    """

    _dimensions = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for (batch, num_features, height, width)."""

    _dimensions = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for (batch, num_features, depth, height, width)."""

    _dimensions = (5,)


class SyncBatchNorm(_BatchNorm):
    """`BatchNorm1d` for 2 to 5 dimensions. It works in one process, so a trainer with `workers` refuses it."""

    _dimensions = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        require(self, process_group is None, "process_group", process_group, "None")
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: None = None) -> Module:
        """`module`, with one of these in place of each batch norm. They take over its parameters and buffers."""
        converted = checked_instance("convert_sync_batchnorm", "module", module, Module)
        if isinstance(module, _BatchNorm):
            settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(*settings, process_group).train(module.training)
            converted._parameters.update(module._parameters)
            converted._buffers.update(module._buffers)
        for name, child in list(module._modules.items()):
            converted._modules[name] = None if child is None else cls.convert_sync_batchnorm(child, process_group)
        return converted


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        is_single = checked_ndim(type(self).__name__, "input", input, *self._dimensions).ndim == self._dimensions[0]
        state = self.running_mean, self.running_var, self.weight, self.bias
        uses_input, momentum = self.training or not self.track_running_stats, self.momentum
        batch = input.unsqueeze(0) if is_single else input
        result = F.instance_norm(batch, *state, uses_input, 0 if momentum is None else momentum, self.eps)
        return result.squeeze(0) if is_single else result


class InstanceNorm1d(_InstanceNorm):
    """Normalise each feature of each example of ([batch,] num_features, length) over its length.

    With `track_running_stats`, evaluation uses running averages of the means and variances, as `BatchNorm1d` does.
    """

    _dimensions = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for ([batch,] num_features, height, width)."""

    _dimensions = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for ([batch,] num_features, depth, height, width)."""

    _dimensions = (4, 5)


class LocalResponseNorm(Settings):
    """x / (k + alpha * m)^beta, for the mean m of x^2 over the `size` nearest channels of (batch, channels, ...)."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
