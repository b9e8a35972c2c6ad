"""Writing a run's state: checkpoints, and the files of `save_params` and `auto_save`."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

from pydl._nested import digest
from pydl.errors import PydlError
from pydl.io._container.background import Writer
from pydl.io._container.scratch import evict_all, load_mapped
from pydl.train._checkpoint.experiment import Experiment
from pydl.train._checkpoint.fields import CHECKPOINT_VERSION
from pydl.train._checkpoint.folder import NEWEST, PREVIOUS
from pydl.train._state import RunState
from pydl.train._step.weights import Weights

logger = logging.getLogger("pydl")

NO_ANCHOR = {"anchor": None, "wants_anchor": True}


def digest_of(weights: Mapping[str, Any]) -> str:
    found = digest([weights[name] for name in sorted(weights, key=str)])
    evict_all(weights)
    return found


def best_in(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A checkpoint's "best", with its weights even if it only names them."""
    best: dict[str, Any] = saved["best"]
    if saved["best_elsewhere"] is None:
        return best
    name, file = saved["best_elsewhere"][0], folder / Path(saved["best_elsewhere"][1] or NEWEST).name
    if name == digest_of(saved["model"]):
        return best | {"weights": saved["model"]}
    with suppress(PydlError, LookupError, TypeError):
        if name == digest_of(weights := load_mapped(file)["weights"]):
            return best | {"weights": weights}
    logger.warning("%s: it no longer has the best weights, so the last ones take their place.", file)
    cost = (saved["history"] or [{}])[-1].get(best["by"], best["cost"])
    return best | {"weights": saved["model"], "cost": cost, "epoch": saved["epoch"], "since": saved["epoch"]}


class Store:
    def __init__(self, state: RunState, experiment: Experiment, writer: Writer) -> None:
        self._state, self._experiment, self.writer = state, experiment, writer
        self.folder = None if state.config.checkpoint_dir is None else Path(state.config.checkpoint_dir)
        self.due = inf  # The time of the next checkpoint.
        self.best_file: str | None = None  # One in the folder whose "weights" the caller keeps equal to the best.

    def _contents(self, snapshot: dict[str, Any]) -> dict[str, Any]:
        heading = {"checkpoint": CHECKPOINT_VERSION, "best_elsewhere": None}
        return heading | self._experiment.state_dict() | self._state.state_dict(snapshot)

    def params(self, weights: Weights | None = None) -> dict[str, Any]:
        """For `save_params` and `auto_save`: the weights alone, or a checkpoint without the point to roll back to."""
        if not self._state.config.record_free_params:
            return weights or self._state.learner.weights()
        with self._state.learner.averaged(False):
            contents = self._contents(self._state.learner.snapshot())
        return contents | {"model": weights or contents["model"], "guard": contents["guard"] | NO_ANCHOR}

    def _compact(self, contents: dict[str, Any]) -> dict[str, Any]:
        """A finished run has nothing to roll back, and only names the best weights if they are elsewhere too."""
        contents, best = contents | {"guard": contents["guard"] | NO_ANCHOR}, contents["best"]
        if best["weights"] is not None and (self.best_file or best["epoch"] == contents["epoch"]):
            name = digest_of(best["weights"])
            if self.best_file or name == digest_of(contents["model"]):
                return contents | {"best": best | {"weights": None}, "best_elsewhere": (name, self.best_file)}
        return contents

    def postpone(self) -> None:
        self.due = time.monotonic() + ((self.folder and self._state.config.checkpoint_seconds) or inf)

    def save(self) -> None:
        state, folder = self._state, self.folder
        if folder and state.learner.is_finite():
            contents = self._contents(snapshot := state.learner.snapshot())
            if not state.feeds["train"].done:  # Nothing changes the learner between now and the next epoch.
                state.epoch_start = snapshot
            contents = self._compact(contents) if state.why_finished() else contents
            self.writer.write(folder / NEWEST, contents, folder / PREVIOUS)
        elif folder:
            logger.warning("%s: the weights are not finite, so the last checkpoint is kept.", folder)
        self.postpone()

    def close(self, is_finished: bool) -> None:
        self.writer.wait()
        self._state.epoch_start = None
        if self.folder and is_finished and not self.writer.failures and (self.folder / NEWEST).exists():
            with suppress(OSError):
                (self.folder / PREVIOUS).unlink()
