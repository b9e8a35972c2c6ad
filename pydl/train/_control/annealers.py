"""The controllers that lower the learning rate, or stop, by the epoch or the step."""

import logging
from typing import Any

from pydl.errors import ArgumentError
from pydl.train._control.controllers import Controller, Run
from pydl.train._step.batches import Row

logger = logging.getLogger("pydl")


def _halve_rate(trainer: Any, rollback: bool) -> None:
    if rollback:
        trainer.restore_best()
    trainer.scale_learning_rate(0.5)
    logger.info("The learning rate falls to %.3g.", trainer.learning_rate)


class LearningRateAnnealer(Controller):
    """After `patience` epochs with neither a new best nor a halving: go back to the best weights and halve the rate.

    When that is due once more than `anneal_times`, stop.
    """

    _saved = ("_halvings", "_last_epoch")
    _restores_best = True

    def __init__(self, patience: int = 3, anneal_times: int = 4) -> None:
        self._require(1, patience=patience)
        self._require(0, anneal_times=anneal_times)
        self.patience, self.anneal_times = patience, anneal_times
        self._halvings = self._last_epoch = 0

    def _join(self, run: Run) -> None:
        if "valid" not in run.sets and run.best_by == "valid_loss":
            raise ArgumentError("LearningRateAnnealer: it needs a validation set.")

    def after_epoch(self, trainer: Any, row: Row) -> bool:
        idle_epochs = trainer.epoch - max(trainer.best_epoch, self._last_epoch)
        if trainer.config.best_by not in row or idle_epochs < self.patience:
            return False
        if self._halvings >= self.anneal_times:
            return True
        self._halvings, self._last_epoch = self._halvings + 1, trainer.epoch
        _halve_rate(trainer, rollback=True)
        return False


class ScheduledLearningRateAnnealer(Controller):
    """Halve the rate after epoch `start_halving_at` and every `halving_interval` from there. Stop after `end_at`.

    With `rollback`, go back to the best weights before each halving.
    """

    def __init__(
        self, start_halving_at: int = 5, end_at: int = 10, halving_interval: int = 1, *, rollback: bool = False
    ) -> None:
        self._require(1, start_halving_at=start_halving_at, end_at=end_at, halving_interval=halving_interval)
        self.start_halving_at, self.end_at, self.halving_interval = start_halving_at, end_at, halving_interval
        self._restores_best = rollback

    def after_epoch(self, trainer: Any, row: Row) -> bool:
        since = trainer.epoch - self.start_halving_at
        if since >= 0 and since % self.halving_interval == 0:
            _halve_rate(trainer, self._restores_best)
        return bool(trainer.epoch >= self.end_at)


class ExponentialLearningRateAnnealer(Controller):
    """Divide the rate by `decay_factor` after every step, until it is down to `min_lr`."""

    def __init__(self, decay_factor: float = 1.000004, min_lr: float = 1e-6) -> None:
        self._require(1, decay_factor=decay_factor)
        self._require(0, min_lr=min_lr)
        self.decay_factor, self.min_lr = decay_factor, min_lr

    def after_step(self, trainer: Any) -> None:
        for group in trainer.optimizer.param_groups:
            if group["lr"] > self.min_lr:
                group["lr"] = max(group["lr"] / self.decay_factor, self.min_lr)


class SimpleScheduler(Controller):
    """Stop after epoch `end_at`."""

    def __init__(self, end_at: int = 10) -> None:
        self._require(1, end_at=end_at)
        self.end_at = end_at

    def after_epoch(self, trainer: Any, row: Row) -> bool:
        return bool(trainer.epoch >= self.end_at)
