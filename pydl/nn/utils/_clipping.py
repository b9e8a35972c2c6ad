"""The norm of a model's gradients, dense and row-sparse together."""

import math
from collections.abc import Iterable

import numpy as np

from pydl._core.ops.creation import tensor
from pydl._core.ops.optim import sum_squares
from pydl._core.sparse_rows import SparseRows
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError, AutogradError


def gradient_values(parameters: Iterable[Tensor]) -> list[Tensor]:
    """The stored part of each gradient. Writing to one changes the gradient."""
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    return [grad.values() if isinstance(grad, SparseRows) else grad.detach() for grad in grads]


def total_norm(values: list[Tensor], norm_type: float = 2.0) -> float:
    """The norm of all `values` as one vector. Not finite if any of them is not."""
    if norm_type == 2:
        return math.sqrt(sum(map(sum_squares, values)))
    with np.errstate(all="ignore"):
        norms = [
            np.linalg.norm(value.numpy().ravel().astype(np.float64), norm_type) for value in values if value.numel()
        ]
        return float(np.linalg.norm(norms, norm_type)) if norms else 0.0


def scale_down(values: list[Tensor], norm: float, max_norm: float) -> None:
    factor = max_norm / (norm + 1e-6)
    if not factor >= 1:  # A NaN norm spreads to every gradient, as in PyTorch.
        for value in values:
            value.mul_(factor)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`, and return the norm they had.

    `foreach` is a hint and changes nothing.
    """
    if not max_norm >= 0 or not float(norm_type) > 0:
        raise ArgumentError(f"clip_grad_norm_: need max_norm >= 0 and norm_type > 0, not {max_norm} and {norm_type}.")
    values = gradient_values([parameters] if isinstance(parameters, Tensor) else parameters)
    norm = total_norm(values, float(norm_type))
    if error_if_nonfinite and not math.isfinite(norm):
        raise AutogradError(f"clip_grad_norm_: the gradients' norm is non-finite ({norm}), so they cannot be clipped.")
    scale_down(values, norm, max_norm)
    return tensor(norm, dtype=values[0].dtype if values else None)
