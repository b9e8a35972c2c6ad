"""The loss of connectionist temporal classification."""

from collections.abc import Sequence

from pydl._core.dispatch.op import public_op
from pydl._core.ops.ctc import ctc_losses
from pydl._core.ops.softmax import reduced_losses
from pydl._core.tensor.tensor import Tensor

Integers = Tensor | Sequence[int] | int


@public_op
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Integers,
    target_lengths: Integers,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """-log of the summed probability of the frame paths that give each target once repeats, and then blanks, are gone.

    `log_probs` is (steps, batch, classes), or (steps, classes) for one sequence. `targets` is (batch, longest), or
    holds them end to end. "mean" divides each loss by its target's length first. A target that cannot fit its frames
    has an infinite loss and a NaN gradient, or with `zero_infinity` zeros.

    As in PyTorch, the gradient is exp(log_probs) less each class's posterior. That is exact for the logits behind a
    `log_softmax`, so `log_probs` must be normalised.
    """
    losses = ctc_losses(log_probs, targets, input_lengths, target_lengths, blank, zero_infinity, reduction == "mean")
    return reduced_losses("ctc_loss", losses if log_probs.ndim == 3 else losses.squeeze(0), reduction, losses.size(0))
