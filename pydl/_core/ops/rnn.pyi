from pydl._core.ops._shared.sequences import Schedule
from pydl._core.tensor.tensor import Tensor

WEIGHT_NAMES: tuple[str, ...]

def recurrent(
    op: str,
    cell: str,
    input: Tensor,
    schedule: Schedule,
    state: list[Tensor | None],
    weights: list[list[Tensor | None]],
    hidden: int,
    bidirectional: bool,
    dropout: float,
    recurrent_dropout: float,
) -> list[Tensor]: ...
def recurrent_step(
    op: str,
    cell: str,
    input: Tensor,
    state: list[Tensor | None],
    weights: list[Tensor | None],
    features: int,
    hidden: int,
) -> list[Tensor]: ...
def weight_shapes(cell: str, features: int, hidden: int) -> tuple[tuple[int, ...], ...]: ...
