"""What to do about NaN and infinity: skip the step, then roll back and lower the rate, then give up."""

import logging
from dataclasses import dataclass
from typing import Any, TypedDict

from pydl._core.tensor.tensor import Tensor
from pydl.errors import TrainingError
from pydl.io._container.schema import Count
from pydl.train._config import TrainerConfig

logger = logging.getLogger("pydl")

BLOWN_UP = 1000  # A loss that has risen by this many times its size is already diverging, finite or not.


class Average(TypedDict):
    count: Count
    averages: list[Tensor]


class Anchor(TypedDict):
    model: dict[str, Any]
    moments: dict[Any, Any]
    average: Average
    loss: float
    epoch: Count


class Schedule(TypedDict):
    groups: list[dict[Any, Any]]
    schedulers: dict[str, Any]
    step: Count


@dataclass
class Guard:
    """Counts failures, and holds the point to roll back to. A checkpoint saves every field."""

    failures: Count = 0  # In a row.
    rollbacks: Count = 0
    last_failure: str = ""
    wants_anchor: bool = True  # No step of this epoch has been sound yet.
    anchor: Anchor | None = None  # The learner at the start of an epoch whose first step was seen to be sound.
    schedule: Schedule | None = None  # The rates, the schedulers and the step at the start of this epoch.

    def move_anchor(self, snapshot: Any, loss: float, epoch: int) -> None:
        self.wants_anchor, anchor = False, self.anchor
        if snapshot and not (anchor and loss > anchor["loss"] + BLOWN_UP * max(abs(anchor["loss"]), 1)):
            self.anchor = snapshot | {"loss": loss, "epoch": epoch}

    def may_skip(self, config: TrainerConfig, failure: str) -> bool:
        self.failures, self.last_failure = self.failures + 1, failure
        if not config.avoid_nan:
            raise TrainingError(f"Trainer: {failure}. Try a lower learning rate.")
        logger.warning("%s%s, so it is skipped.", failure[0].upper(), failure[1:])
        return self.failures <= config.max_skipped_steps

    def count_rollback(self, config: TrainerConfig) -> float:
        """The factor for the rate: a half the first time, then a quarter, and so on."""
        self.failures = 0
        if not config.avoid_nan or self.rollbacks >= config.max_rollbacks:
            tried = f", after {self.rollbacks} rollbacks to lower rates" if self.rollbacks else ""
            raise TrainingError(f"Trainer: {self.last_failure}{tried}. Check the data, or try a lower learning rate.")
        self.rollbacks += 1
        return 0.5**self.rollbacks
