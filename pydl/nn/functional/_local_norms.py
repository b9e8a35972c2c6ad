"""Normalising each channel by itself, or by its neighbours."""

import math

from pydl._core.dispatch.op import public_op
from pydl._core.ops.norm import batch_norm, group_norm
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_floating, checked_integer, checked_number, checked_shape, require
from pydl._ops.reductions import var_mean
from pydl.errors import ShapeError
from pydl.nn.functional._padding import pad


def _checked_channels(op: str, input: Tensor) -> int:
    if checked_floating(op, "input", input).ndim < 3:
        raise ShapeError(f"{op}: `input` has shape {tuple(input.shape)}, not (batch, channels, length, ...).")
    return input.size(1)


@public_op
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each example of (batch, channels, ...), and move any running averages by `momentum`.

    Without `use_input_stats`, normalise by those averages.
    """
    op = "instance_norm"
    channels, momentum = _checked_channels(op, input), checked_number(op, "momentum", momentum)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, 0, eps)
    if math.prod(input.shape[2:]) == 1:
        raise ShapeError(f"{op}: a channel of shape {tuple(input.shape)} has one element, and so no variance.")
    result = group_norm(input, channels or 1, weight, bias, eps)
    given = {"running_var": running_var, "running_mean": running_mean}
    averages = [each if each is None else checked_shape(op, name, each, (channels,)) for name, each in given.items()]
    if any(each is not None for each in averages) and input.numel():
        for average, moment in zip(averages, var_mean(input.detach().flatten(2), 2), strict=True):
            if average is not None:
                average.detach().lerp_(moment.mean(0).to(average.dtype), momentum)
    return result


@public_op
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """x / (k + alpha * m)^beta, for the mean m of x^2 over the `size` nearest channels of (batch, channels, ...)."""
    op = "local_response_norm"
    channels, size = _checked_channels(op, input), checked_integer(op, "size", size)
    require(op, size > 0, "size", size, "positive")
    alpha, beta, k = checked_number(op, "alpha", alpha), checked_number(op, "beta", beta), checked_number(op, "k", k)
    before, after = min(size // 2, channels), min((size - 1) // 2, channels)
    squares = pad(input.square(), (0, 0) * (input.ndim - 2) + (before, after))
    total = sum(squares.narrow(1, start, channels) for start in range(before + after + 1))
    return input / (total * (alpha / size) + k) ** beta
