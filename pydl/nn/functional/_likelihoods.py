"""Negative log-likelihoods of counts and of real numbers."""

import math

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import as_floats, checked_floating, checked_number, checked_tensor
from pydl.errors import ArgumentError, ShapeError
from pydl.nn.functional._reduction import reduced


@public_op
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate), where `input` is the rate's logarithm, or without `log_input` the rate.

    `full` adds Stirling's approximation of log(target!) for targets above 1.
    """
    op = "poisson_nll_loss"
    x, counts, eps = as_floats(op, "input", input), checked_tensor(op, "target", target), checked_number(op, "eps", eps)
    terms = x.exp() - counts * x if log_input else x - counts * (x + eps).log()
    if full:
        many = where(counts > 1, counts, 1).to(terms.dtype)
        terms = terms + where(counts > 1, many * many.log() - many + (2 * math.pi * many).log() / 2, 0)
    return reduced(op, terms, size_average, reduce, reduction)


@public_op
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """(log(v) + (input - target)^2 / v) / 2, with v = max(var, eps). `full` adds log(2 pi) / 2.

    `var` is a number, or has the shape of `input`, perhaps with sizes of 1 or without the last dimension.
    """
    op = "gaussian_nll_loss"
    errors = checked_floating(op, "input", input) - checked_tensor(op, "target", target)
    variance = var if isinstance(var, Tensor) else input.new_full(input.shape, checked_number(op, "var", var))
    if variance.shape == input.shape[:-1] and input.ndim:
        variance = variance.unsqueeze(-1)
    if variance.ndim != input.ndim:
        raise ShapeError(f"{op}: `var` of shape {tuple(variance.shape)} does not fit {tuple(input.shape)}.")
    if (variance < 0).any():
        raise ArgumentError(f"{op}: `var` must not be negative.")
    # The floor is added as a constant, so that a variance below it still has a gradient.
    variance = variance + (variance.clamp(min=checked_number(op, "eps", eps)) - variance).detach()
    terms = (variance.log() + errors.square() / variance) / 2
    return reduced(op, terms + math.log(2 * math.pi) / 2 if full else terms, None, None, reduction)
