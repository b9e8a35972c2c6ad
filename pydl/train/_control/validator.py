"""Validation within an epoch."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydl._journal import Rows
from pydl.errors import ArgumentError
from pydl.io._files import PathArgument
from pydl.train._control.controllers import Controller, Run
from pydl.train._step.batches import Row


class TrainingValidator(Controller):
    """Every `freq` steps, measure and report. At a new best of the value `criteria`, write the weights to `save_path`.

    `data_split` is "valid", "test" or a set. `evaluate(batches)` replaces the trainer's own, to measure another model
    or another loss. `history` has a row for each time. The trainer's own best and patience are left alone.
    """

    _saved = ("best", "history")

    def __init__(
        self,
        freq: int = 1500,
        data_split: str | Iterable[Any] = "valid",
        *,
        criteria: str = "loss",
        smaller_is_better: bool = True,
        save_path: PathArgument | None = None,
        evaluate: Callable[[Iterable[Any]], Mapping[str, float]] | None = None,
    ) -> None:
        self._require(1, freq=freq)
        self.freq, self.data_split = freq, data_split
        self.criteria, self.smaller_is_better = criteria, smaller_is_better
        self.save_path, self.evaluate = save_path, evaluate
        self.best = math.inf if smaller_is_better else -math.inf
        self.history: list[Row] = []
        self._rows = Rows()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, **self._rows.state_dict(self.history)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.history = Rows.from_state_dict(state_dict)

    def _join(self, run: Run) -> None:
        if isinstance(self.data_split, str) and self.data_split not in run.sets:
            raise ArgumentError(f"TrainingValidator: this run has no {self.data_split!r} set to measure.")
        self._run = run

    def after_step(self, trainer: Any) -> None:
        if trainer.step % self.freq:
            return
        batches = self._run.sets[self.data_split] if isinstance(self.data_split, str) else self.data_split
        values = {name: float(value) for name, value in (self.evaluate or trainer.evaluate)(batches).items()}
        if self.criteria not in values:
            raise ArgumentError(f"TrainingValidator: `criteria` is {self.criteria!r}; choose from {', '.join(values)}.")
        value = values[self.criteria]
        is_best = math.isfinite(value) and (value < self.best if self.smaller_is_better else value > self.best)
        self.history.append({"step": float(trainer.step), **values})
        self._run.report(f"step {trainer.step}", values, "*" if is_best else "")
        if is_best:
            self.best = value
            if self.save_path is not None:
                self._run.save_weights(self.save_path)
