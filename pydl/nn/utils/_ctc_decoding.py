"""From the frames of a model that was trained by CTC to labels."""

from pydl._core.ops.ctc import beam_labels, greedy_labels
from pydl._core.tensor.tensor import Tensor
from pydl.nn.functional._ctc import Integers


def ctc_greedy_decode(log_probs: Tensor, input_lengths: Integers | None = None, *, blank: int = 0) -> list[list[int]]:
    """For each sequence, the likeliest class of each frame, without repeats and then without blanks.

    `log_probs` is (steps, batch, classes), or (steps, classes) for a batch of one. Logits give the same.
    """
    return greedy_labels("ctc_greedy_decode", log_probs, input_lengths, blank)


def ctc_beam_decode(
    log_probs: Tensor, input_lengths: Integers | None = None, *, blank: int = 0, beams: int = 10
) -> list[list[tuple[list[int], float]]]:
    """For each sequence, up to `beams` different (labels, log-probability), the likeliest first.

    `log_probs` is (steps, batch, classes), or (steps, classes) for a batch of one. A log-probability sums the
    alignments that stayed in the beam, so it is at most minus the `ctc_loss` of those labels.
    """
    return beam_labels("ctc_beam_decode", log_probs, input_lengths, blank, beams)
