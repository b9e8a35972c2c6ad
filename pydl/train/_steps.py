"""One epoch of a trainer: the loop over steps, and what follows each."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from math import inf
from typing import TYPE_CHECKING, Any

from pydl.autograd import enable_grad
from pydl.cuda import deferred_checks
from pydl.nn._module import in_mode
from pydl.train._batches import Means
from pydl.train._progress import Progress
from pydl.train._sets import no_examples

if TYPE_CHECKING:
    from pydl.train._trainer import Trainer


def _step(trainer: Trainer, batches: Sequence[Any]) -> bool:
    """False if steps have been failing for too long to go on."""
    pipeline, guard = trainer._pipeline, trainer._guard
    if pipeline._gpu is None:  # Even an empty `with` would show in the smallest steps.
        outcome = trainer._executor.gradients(batches, trainer._carried)
        numbers = pipeline._measure(outcome.scalars)
    else:
        with deferred_checks():
            outcome = trainer._executor.gradients(batches, trainer._carried)
            numbers = pipeline._measure(outcome.scalars)
    trainer._carried = outcome.state
    trainer.step += 1
    loss = numbers[1]
    if not (pipeline._is_finite and 0.0 < numbers[0] < inf and -inf < loss < inf):
        return not outcome.weight(numbers) or _refuse_step(trainer, loss, len(batches))
    trainer.last_cost, guard.failures = loss, 0
    if guard.wants_anchor:
        guard.move_anchor(trainer, loss)
    if pipeline._is_plain:
        trainer.optimizer.step()
    else:
        is_applied = pipeline._apply()
        trainer._executor.after_step()
        if is_applied and trainer.config.weight_averaging and trainer.epoch + 1 >= trainer.config.averaging_start:
            trainer._average.update(pipeline._parameters)
    trainer._means.add(outcome.names, numbers)
    return True


def _refuse_step(trainer: Trainer, loss: float, batch_count: int) -> bool:
    trainer._executor.undo()
    trainer.last_cost, trainer._carried = loss, None
    found = f"a loss of {loss:.4g} and a gradient norm of {trainer._pipeline.gradient_norm:.4g}"
    return trainer._guard.may_skip(trainer, f"{trainer._place(batch_count)} has {found}")


def after_step(trainer: Trainer) -> None:
    for callback in trainer._iter_callbacks:
        callback(trainer)
    for name, controller in trainer._controllers.per_step.items():
        if controller.after_step(trainer):
            trainer._stopped_by.append(trainer._controllers.labels[name])
            trainer._stop("controller")


def _take_steps(trainer: Trainer, progress: Progress) -> bool:
    """Up to the end of the pass or a request to stop. False if the pass must be made again."""
    feed, every, controllers = trainer._feed, trainer.config.checkpoint_every, trainer._controllers
    for batches in feed.groups(trainer.config.gradient_accumulation * trainer.config.sync_every):
        if not _step(trainer, batches):
            return False
        if trainer._iter_callbacks or controllers.per_step:
            after_step(trainer)
        now = time.monotonic()
        if now >= progress.due:
            progress.show(feed.done, trainer._means)
        if now >= trainer._deadline:
            trainer._stop("max_seconds")
        if feed.done == feed.length:  # The end of the epoch is a better place to stop or to save.
            continue
        if trainer.stop_reason:
            return True
        if now >= trainer._checkpoint_due or (every and trainer.step % every == 0):
            trainer._checkpoint()
    if not trainer._learner.is_finite():
        trainer._guard.last_failure = f"the weights are not finite after {trainer._place(1)}"
        return False
    if not trainer._means.weight and trainer._guard.failures:
        return False
    if not trainer._means.weight and not feed.has_skipped:
        raise no_examples(f"epoch {trainer.epoch + 1}", feed.batches)
    feed.end_pass()
    return True


def train_epoch(trainer: Trainer) -> bool:
    """False if it was stopped before the end."""
    while True:
        if not trainer._feed.done:
            trainer._means, trainer._carried = Means(), None
            trainer._guard.begin_epoch(trainer)
        trainer._pipeline._refresh()
        trainer._executor.begin_pass()
        title, feed = f"epoch {trainer.epoch + 1}", trainer._feed
        progress = Progress(title, feed.batches, trainer.config.progress, feed.done, trainer._means.weight)
        with closing(progress), in_mode(trainer.model, training=True), enable_grad(), trainer._pipeline._freezing():
            if _take_steps(trainer, progress):
                trainer._speed = progress.speed(trainer._means)
                return not feed.done
        trainer._guard.roll_back(trainer)
