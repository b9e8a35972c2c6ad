"""One call of `Trainer.train`: the loop over epochs, what follows each, and every way that the run can end."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import inf
from typing import TYPE_CHECKING

from pydl.errors import TrainingError
from pydl.train import _saving
from pydl.train._batches import Row
from pydl.train._progress import say
from pydl.train._signals import REASONS, stopping_on_signals

if TYPE_CHECKING:
    from pydl.train._trainer import Trainer


def _prefixed(prefix: str, values: Row) -> Row:
    return {f"{prefix}_{name}": value for name, value in values.items()}


def _keep_best(trainer: Trainer, cost: float) -> None:
    wants_moments = any(each._restores_best for each in trainer._controllers.named.values())
    with trainer._averaged():
        weights = trainer._learner.weights()
    moments = trainer._learner.moments() if wants_moments and trainer.config.record_free_params else None
    vars(trainer._best).update(cost=cost, epoch=trainer.epoch, weights=weights, moments=moments)


def _end_epoch(trainer: Trainer) -> Row:
    config, valid_set, test_set = trainer.config, trainer._sets["valid"], trainer._sets["test"]
    row, epoch, is_best = {"epoch": float(trainer.epoch + 1), **trainer._means.values()}, trainer.epoch + 1, False
    if valid_set is not None and (epoch % config.validation_frequency == 0 or epoch == config.max_epochs):
        row |= _prefixed("valid", trainer.evaluate(valid_set))
        is_best = trainer._best.is_beaten_by(row["valid_loss"], config.min_improvement)
    if test_set is not None and config.test_frequency and epoch % config.test_frequency == 0:
        row |= _prefixed("test", trainer.evaluate(test_set))
    trainer.epoch, trainer._carried = epoch, None
    trainer.history.append(row)
    if is_best:
        _keep_best(trainer, row["valid_loss"])
    if epoch % config.monitor_frequency == 0:
        trainer._reporter.line(f"epoch {epoch}", row, "*" if is_best else "", trainer._speed)
    for callback in trainer._epoch_callbacks:
        callback(trainer)
    for name, controller in trainer._controllers.named.items():
        if controller.after_epoch(trainer, row):
            trainer._stopped_by.append(trainer._controllers.labels[name])
    trainer._reporter.record(trainer.history)
    if config.auto_save is not None and (is_best or valid_set is None):
        trainer._writer.write(config.auto_save, _saving.params(trainer, trainer._best.weights if is_best else None))
    return row


def _should_stop(trainer: Trainer) -> bool:
    config, is_validated = trainer.config, bool(trainer.history) and "valid_loss" in trainer.history[-1]
    if trainer._stopped_by:
        trainer._stop("controller")
    elif config.max_epochs is not None and trainer.epoch >= config.max_epochs:
        trainer._stop("max_epochs")
    elif is_validated and config.patience and trainer.epoch - trainer._best.epoch >= config.patience:
        trainer._stop("patience")
    elif time.monotonic() >= trainer._deadline:
        trainer._stop("max_seconds")
    return trainer.stop_reason is not None


def _epochs(trainer: Trainer) -> Iterator[Row]:
    while not _should_stop(trainer):
        is_whole = trainer._train_epoch()
        row = _end_epoch(trainer) if is_whole else None
        try:
            if row is not None:
                yield row
        finally:  # After the caller's turn, so that what it changes, such as the rate, is saved with the epoch.
            trainer._checkpoint()


@contextmanager
def _workers(trainer: Trainer) -> Iterator[None]:
    """With `workers`, they run the model until the run ends."""
    if trainer.config.workers is None:
        yield
        return
    from pydl.train._cluster.executor import ClusterExecutor

    local = trainer._executor
    with closing(ClusterExecutor(trainer)) as trainer._executor:
        try:
            yield
        finally:
            trainer._executor = local


def _ends_with_best(trainer: Trainer) -> bool:
    """Not if training has gone on without a validation set, since the best would then undo all of that."""
    is_judged = trainer._sets["valid"] is not None or any("valid_loss" in row for row in trainer.history[-1:])
    return trainer.config.save_best_parameters and trainer._best.weights is not None and is_judged


def _finish(trainer: Trainer, started: float, with_test: bool) -> None:
    trainer._writer.wait()
    if _ends_with_best(trainer):
        trainer.restore_best()
    elif trainer._average.count:
        with trainer._averaged():
            weights = trainer._learner.weights()
        trainer._learner.load_weights(weights)
    trainer._is_averaged = True
    if with_test and trainer._sets["test"] is not None:
        results = _prefixed("test", trainer.evaluate(trainer._sets["test"]))
        trainer.history = trainer.history or [{"epoch": float(trainer.epoch)}]
        trainer.history[-1] |= results
        epoch = trainer._best.epoch if _ends_with_best(trainer) else trainer.epoch
        trainer._reporter.line(f"final, from epoch {epoch}", results)
        trainer._reporter.rewrite(trainer.history)
    unsaved = "".join(f" {path} is not up to date." for path in trainer._writer.failures)
    say(f"Stopped ({trainer.stop_reason}) after {time.monotonic() - started:,.1f} s.{unsaved}", trainer.config.progress)


def session(trainer: Trainer) -> Iterator[Row]:
    """Every way out leads through `_finish`."""
    trainer._is_running, trainer.stop_reason, trainer._stopped_by, started = True, None, [], time.monotonic()
    trainer._deadline = started + (trainer.config.max_seconds or inf)
    trainer._checkpoint_due = started + (trainer.config.checkpoint_seconds or inf)
    try:
        with (
            stopping_on_signals(trainer._stop),
            _workers(trainer),
            _saving.resumed(trainer),
            trainer._reporter.opened(trainer.history),
        ):
            try:
                yield from _epochs(trainer)
            except GeneratorExit:
                trainer._stop("closed")
            except BaseException as error:  # It may have come in the middle of a step, so nothing more is saved.
                trainer._feed.end_pass()
                if not isinstance(error, KeyboardInterrupt) or trainer.stop_reason in REASONS.values():
                    trainer.stop_reason = "error"
                    _finish(trainer, started, with_test=isinstance(error, TrainingError))
                    raise
                trainer._stop("interrupted")
            _finish(trainer, started, with_test=True)
    finally:
        trainer._writer.wait()
        trainer._is_running = trainer._is_averaged = False
