from typing import Any

from pydl._core.ops._shared.sequences import Schedule
from pydl._core.tensor.tensor import Tensor

PANEL_SHAPE: tuple[int, int]
MOST_EXACT_COLUMNS: int

class Int8Operand: ...

def int8_linear(
    op: str, input: Tensor, weight: object, bias: Tensor | None, first: int = 0, stop: int | None = None
) -> Tensor: ...
def int8_rows(op: str, input: Tensor, weight: object) -> Tensor: ...
def int8_recurrent(
    op: str,
    cell: str,
    input: Tensor,
    schedule: Schedule,
    state: list[Tensor | None],
    weights: list[list[Any]],
    hidden: int,
    bidirectional: bool,
) -> list[Tensor]: ...
