from typing import Any

from pydl._core.tensor.tensor import Tensor

MOST_BEAMS: int

def ctc_losses(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    zero_infinity: bool,
    per_label: bool,
) -> Tensor: ...
def greedy_labels(op: str, log_probs: Tensor, input_lengths: Any, blank: int) -> list[list[int]]: ...
def beam_labels(
    op: str, log_probs: Tensor, input_lengths: Any, blank: int, beams: int
) -> list[list[tuple[list[int], float]]]: ...
