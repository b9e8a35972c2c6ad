"""What a checkpoint must hold. Optimizers, loaders and controllers check their own parts when they take them in."""

import math
from typing import Annotated, Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from pydl._core.tensor import Tensor
from pydl.io._schema import Count
from pydl.train._nested import from_storable

TWISTER_WORDS = 624  # NumPy reads beyond them if it is given a larger position.


def _is_vector(array: NDArray[Any], dtype: type[np.generic], length: int) -> bool:
    return array.dtype == dtype and array.shape == (length,)


def _is_row(row: dict[Any, Any]) -> bool:
    return isinstance(row.get("epoch"), int | float) and math.isfinite(row["epoch"])


def _is_carried_state(stored: Any) -> bool:
    try:
        from_storable(stored)
    except (TypeError, ValueError):
        return False
    return True


OwnState = Annotated[NDArray[Any], lambda state: _is_vector(state, np.uint8, 64)]
NumPyWords = Annotated[NDArray[Any], lambda words: _is_vector(words, np.uint32, TWISTER_WORDS)]
NumPyPosition = Annotated[int, lambda position: 0 <= position <= TWISTER_WORDS]
Flag = Annotated[int, lambda flag: flag in (0, 1)]
PythonWords = Annotated[  # The last is the position.
    NDArray[Any], lambda words: _is_vector(words, np.uint32, TWISTER_WORDS + 1) and words[-1] <= TWISTER_WORDS
]
Order = Annotated[list[int], lambda order: all(0 <= place < len(order) for place in order)]
Weight = Annotated[float, lambda weight: weight != 0]


class Streams(TypedDict, total=False):
    pydl: tuple[OwnState, int]
    numpy: tuple[NumPyWords, NumPyPosition, Flag, float]
    python: tuple[PythonWords, float | None]


class Pass(TypedDict):
    random: Streams
    left_at: Count | None


class _LaterFeedFields(TypedDict, total=False):
    order: Order | None


class FeedState(_LaterFeedFields):
    done: Count
    to_skip: Count
    has_skipped: bool
    set: Any
    start: Any
    passes: list[Pass]
    first: str | None


class Run(TypedDict):
    data: FeedState
    means: dict[Any, tuple[float, Weight]]
    carried: Annotated[Any, _is_carried_state]
    random: Streams
    controllers: dict[str, Any]
    stopped_by: list[str]
    others: dict[str, Any]


class Average(TypedDict):
    count: Count
    averages: list[Tensor]


class Best(TypedDict):
    cost: float
    epoch: Count
    weights: dict[str, Any] | None
    moments: dict[Any, Any] | None


class Anchor(TypedDict):
    model: dict[str, Any]
    moments: dict[Any, Any]
    average: Average
    loss: float
    epoch: Count


class Schedule(TypedDict):
    groups: list[dict[Any, Any]]
    schedulers: dict[str, Any]


class Guard(TypedDict):
    failures: Count
    rollbacks: Count
    last_failure: str
    wants_anchor: bool
    anchor: Anchor | None
    schedule: Schedule | None


class Checkpoint(TypedDict):
    checkpoint: int
    identity: dict[str, str]
    options: dict[str, Any]
    model: dict[str, Any]
    optimizer: dict[Any, Any]
    average: Average
    best: Best
    guard: Guard
    epoch: Count
    step: Count
    last_cost: float
    history: list[Annotated[dict[Any, Any], _is_row]]
    run: Run
