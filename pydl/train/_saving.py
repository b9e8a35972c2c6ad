"""A trainer's whole state as plain data, and back. docs/file-formats.md lists the fields."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydl.errors import TrainingError
from pydl.train._batches import Means
from pydl.train._checkpoints import CHECKPOINT_VERSION, NEWEST, PREVIOUS, holding, read_newest, tidy
from pydl.train._feed import has_state
from pydl.train._guard import Guard
from pydl.train._identity import describe_model, describe_set, first_difference
from pydl.train._methods import rule_options
from pydl.train._nested import copied, from_storable, map_tensors, storable
from pydl.train._progress import say
from pydl.train._randomness import random_state, set_random_state
from pydl.train._weights import Weights

if TYPE_CHECKING:
    from pydl.train._trainer import Trainer

logger = logging.getLogger("pydl")

COUNTERS = ("epoch", "step", "last_cost")


def _stateful_parts(trainer: Trainer) -> dict[str, Any]:
    # Before its first use a loader's state may be that of a pass that the caller only peeked at.
    used = [name for name in ("valid", "test") if any(f"{name}_loss" in row for row in trainer.history)]
    parts = {f"{name}_set": trainer._sets.get(name) for name in used}
    parts |= {f"{name}_passes": feed for name, feed in trainer._evaluated.items()}
    parts |= {f"iter_callback.{number}": each for number, each in enumerate(trainer._iter_callbacks)}
    parts |= {f"epoch_callback.{number}": each for number, each in enumerate(trainer._epoch_callbacks)}
    return {name: each for name, each in (parts | {"loss": trainer.loss}).items() if has_state(each)}


def snapshot(trainer: Trainer) -> dict[str, Any]:
    """Further training leaves it as it is. The best weights and the anchor are shared, as they are never written to."""
    return {
        "checkpoint": CHECKPOINT_VERSION,
        "identity": trainer._identity,
        "options": rule_options(trainer.config),
        "model": trainer._learner.weights(),
        "optimizer": copied(trainer.optimizer.state_dict()),
        "average": trainer._average.state_dict(),
        "best": dict(vars(trainer._best)),
        "guard": dict(vars(trainer._guard)),
        **{name: getattr(trainer, name) for name in COUNTERS},
        "history": copied(trainer.history),
        "run": trainer._loaded_run
        or {
            "data": trainer._feed.state_dict(),
            "means": copied(trainer._means.totals()),
            "carried": storable(trainer._carried),
            "random": random_state(),
            "controllers": trainer._controllers.state_dict(),
            "stopped_by": list(trainer._stopped_by),
            "others": {name: copied(each.state_dict()) for name, each in _stateful_parts(trainer).items()},
        },
    }


def params(trainer: Trainer, weights: Weights | None = None) -> dict[str, Any]:
    """For `save_params` and `auto_save`: the weights alone, or a checkpoint without the point to roll back to."""
    if not trainer.config.record_free_params:
        return weights or trainer._learner.weights()
    state = snapshot(trainer)
    guard = state["guard"] | {"anchor": None, "wants_anchor": trainer.config.avoid_nan}
    return state | {"model": weights or state["model"], "guard": guard}


def restore(trainer: Trainer, state: dict[str, Any]) -> None:
    """Take in all that does not depend on the sets and controllers. `restore_run` does the rest when they are known."""
    trainer._learner.load_weights(state["model"])
    trainer.optimizer.load_state_dict(state["optimizer"])
    trainer._average.load_state_dict(state["average"], trainer._pipeline._parameters)
    vars(trainer._best).update(state["best"])
    trainer._guard = Guard(**state["guard"])
    for name in COUNTERS:
        setattr(trainer, name, state[name])
    trainer.history, trainer._loaded_run = state["history"], state["run"]


def restore_run(trainer: Trainer) -> None:
    run, trainer._loaded_run = trainer._loaded_run, None
    if run is None:
        return
    trainer._feed.load_state_dict(run["data"])
    trainer._feed.check_replay(run["random"])
    trainer._means = Means(run["means"])
    device = trainer._pipeline._everything[0].device
    trainer._carried = map_tensors(lambda each: each.to(device), from_storable(run["carried"]))
    rates = [group["lr"] for group in trainer.optimizer.param_groups]
    trainer._controllers.load_state_dict(run["controllers"])
    for group, rate in zip(trainer.optimizer.param_groups, rates, strict=True):
        group["lr"] = rate  # A scheduler's last rate is not the optimizer's if something else has lowered it since.
    trainer._stopped_by = [label for label in run["stopped_by"] if label in trainer._controllers.labels.values()]
    for name, each in _stateful_parts(trainer).items():
        if name in run["others"]:
            each.load_state_dict(run["others"][name])
    set_random_state(run["random"])


def write_checkpoint(trainer: Trainer) -> None:
    if trainer.config.checkpoint_dir is None:
        return
    folder = Path(trainer.config.checkpoint_dir)
    if trainer._learner.is_finite():
        trainer._writer.write(folder / NEWEST, snapshot(trainer), folder / PREVIOUS)
    else:
        logger.warning("%s: the weights are not finite, so the last checkpoint is kept.", folder)


def _identity(trainer: Trainer) -> dict[str, Any]:
    """The first difference is the one reported, and a set's fingerprint may name the setting behind the others."""
    facts = trainer._feed.describe() | describe_model(trainer.model, trainer.optimizer, trainer._pipeline._fixed)
    return facts | describe_set("validation set", trainer._sets["valid"])


@contextmanager
def resumed(trainer: Trainer) -> Iterator[None]:
    """Hold the checkpoint folder and go on from what it has, after making sure that it is this run's."""
    if trainer.config.checkpoint_dir is None:
        restore_run(trainer)
        yield
        return
    folder = Path(trainer.config.checkpoint_dir)
    with holding(folder):
        trainer._identity = _identity(trainer)
        state, is_newest_damaged = read_newest(folder)
        if state is not None:
            if difference := first_difference(state["identity"], trainer._identity):
                raise TrainingError(
                    f"{folder}: it holds a run with a different model or data ({difference}). Choose another folder."
                )
            if state["options"] != rule_options(trainer.config):
                logger.warning("%s: the optimizer goes on with the saved run's settings, not the new ones.", folder)
            restore(trainer, state)
        restore_run(trainer)
        tidy(folder, is_newest_damaged)
        if state is None:
            trainer._reporter.set_aside()
            write_checkpoint(trainer)  # What cannot be saved is found before the work, not after.
        else:
            epochs = f"{trainer.epoch} epoch{'s' * (trainer.epoch != 1)}"
            say(f"{folder}: going on from step {trainer.step:,}, after {epochs}.", trainer.config.progress)
        del state
        yield
