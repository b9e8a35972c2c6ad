"""AdamW for word vectors and biases, and whitened momentum for the dense matrices."""

from typing import Any

import numpy as np

from pydl._core.ops.creation import tensor, zeros_like
from pydl._core.tensor import Tensor
from pydl.autograd import no_grad
from pydl.optim import AdamW
from pydl.optim._fused import Group

FIRST_STEPS = 20  # While the statistics are young, they are renewed at every step.
COVARIANCE_PERIOD, ROOT_PERIOD = 2, 10
COVARIANCE_SHARE, ROW_SHARE = 0.1, 0.05  # The newest value's, in each running mean.
DAMPING = 1e-4  # As a share of the mean eigenvalue.
STEP_SIZE = 0.2  # The root mean square of an update, which is about that of Adam's.
TINY = 1e-20


def _inverse_fourth_root(covariance: Tensor) -> Tensor:
    """Up to a factor, which keeps it near 1."""
    values, axes = np.linalg.eigh(covariance.numpy(force=True).astype(np.float64))
    scales = (values.clip(0) / max(values.mean(), 1e-300) + DAMPING) ** -0.25
    basis = tensor(axes * np.sqrt(scales)).to(covariance)
    return basis @ basis.t()


def _blend(state: dict[str, Any], name: str, value: Tensor, share: float) -> None:
    state[name] = state[name].lerp_(value, share) if name in state else value


def _direction(grad: Tensor, state: dict[str, Any], momentum: float) -> Tensor:
    """For a tall matrix, with a root mean square of 1."""
    step = state["step"] = state.get("step", 0) + 1
    if step == 1:
        state["momentum"] = zeros_like(grad)
    update = grad.lerp(state["momentum"].lerp_(grad, 1 - momentum), momentum)  # Nesterov's.
    if step < FIRST_STEPS or step % COVARIANCE_PERIOD == 0:
        _blend(state, "covariance", update.t() @ update, COVARIANCE_SHARE)
    if step < FIRST_STEPS or step % ROOT_PERIOD == 0:
        state["root"] = _inverse_fourth_root(state["covariance"])
    update = update @ state["root"]
    squares = (update * update).mean(1, keepdim=True)
    _blend(state, "row_squares", squares.clone(), ROW_SHARE)
    weights = 1 / (state["row_squares"] + TINY)
    return update.mul_((weights / ((squares * weights).mean() + TINY)).sqrt())


class WhitenedAdamW(AdamW):
    """In a group with `whitened`, a matrix moves along U (U'U)^(-1/4) with its rows evened out, for its momentum U.

    That is Shampoo (Gupta, Koren and Singer 2018) on the shorter side alone. A recurrent layer's gradients lie mostly
    along a few directions, which Adam's scaling of each number cannot undo.
    """

    @no_grad()
    def _update(self, groups: list[Group]) -> None:
        super()._update([group for group in groups if not group.get("whitened")])
        for group in (group for group in groups if group.get("whitened")):
            for matrix in (each for each in group["params"] if each.grad is not None):
                is_tall = matrix.shape[0] >= matrix.shape[1]
                grad = matrix.grad if is_tall else matrix.grad.t().contiguous()
                update = _direction(grad, self.state[matrix], group["betas"][0])
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update if is_tall else update.t(), alpha=-STEP_SIZE * group["lr"])
