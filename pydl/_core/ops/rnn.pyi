from pydl._core.ops.sequences import Schedule
from pydl._core.tensor import Tensor

GATE_COUNTS: dict[str, int]
WEIGHT_NAMES: tuple[str, ...]

def recurrent(
    op: str,
    cell: str,
    input: Tensor,
    schedule: Schedule,
    state: list[Tensor | None],
    weights: list[list[Tensor]],
    hidden: int,
    bidirectional: bool,
    dropout: float,
) -> list[Tensor]: ...
