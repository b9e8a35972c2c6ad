"""Dropout of whole channels, and the kind that suits SELU."""

from pydl._core.dispatch.op import public_op
from pydl._core.ops.pointwise import dropout
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_floating, checked_ndim
from pydl.nn.functional._activations import SELU_FLOOR

__all__ = ["alpha_dropout", "dropout1d", "dropout2d", "dropout3d"]


def _drop_channels(input: Tensor, leading: int, p: float, training: bool, inplace: bool) -> Tensor:
    shape = (*input.shape[:leading], *[1] * (input.ndim - leading))
    scales = dropout(input.new_ones(shape), p, training)
    if p == 0 or not training:
        return input
    return input.mul_(scales) if inplace else input * scales


@public_op
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    return _drop_channels(input, checked_ndim("dropout1d", "input", input, 2, 3).ndim - 1, p, training, inplace)


@public_op
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, a smaller input is also read as (N, C, ...)."""
    return _drop_channels(checked_ndim("dropout2d", "input", input, 2, 3, 4), 2, p, training, inplace)


@public_op
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _drop_channels(input, checked_ndim("dropout3d", "input", input, 4, 5).ndim - 3, p, training, inplace)


@public_op
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Set elements to SELU's floor with probability `p`, then restore a mean of 0 and a variance of 1."""
    is_dropped = dropout(checked_floating("alpha_dropout", "input", input).new_ones(input.shape), p, training) == 0
    if p == 0 or not training:
        return input
    scale = ((1 - p) * (1 + p * SELU_FLOOR**2)) ** -0.5 if p < 1 else 0.0
    result = (input.masked_fill(is_dropped, SELU_FLOOR) - p * SELU_FLOOR) * scale
    return input.copy_(result) if inplace else result
