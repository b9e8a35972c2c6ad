"""The trainer: its state, and what a program can ask of it. Its loops are in _session.py and _steps.py."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from math import inf, nan
from typing import Any

from pydl.errors import ArgumentError, DTypeError, FileFormatError, TrainingError
from pydl.io._files import PathArgument, require_writable
from pydl.io._serialization import load, save
from pydl.io._shard_batches import unread
from pydl.nn import Module
from pydl.nn._losses import Loss
from pydl.optim import Optimizer
from pydl.train import _saving
from pydl.train._batches import LossFunction, Means, Row
from pydl.train._checkpoints import Writer, is_checkpoint
from pydl.train._config import Options
from pydl.train._controllers import Controllers
from pydl.train._executor import Executor, LocalExecutor
from pydl.train._feed import Feed, evaluation_feeds
from pydl.train._guard import Guard
from pydl.train._nested import copied
from pydl.train._pipeline import GradientPipeline
from pydl.train._progress import Progress
from pydl.train._reporting import Reporter
from pydl.train._session import session
from pydl.train._sets import Batches, no_examples, three_sets
from pydl.train._steps import train_epoch
from pydl.train._weights import Average, Best, Learner, Weights

Callback = Callable[["Trainer"], object]
RATE_NAMES = ("lr", "initial_lr", "max_lr", "min_lr")  # Schedulers keep the last three in the optimizer's groups.


class Trainer:
    """Trains `model` by calling `loss(model, *batch)` on each batch of a set: any re-iterable of tuples.

    `loss` returns a scalar Tensor, or a dict with it under "loss" and any monitors. Three more keys are special:
    "weight" (say, tokens) replaces the batch size in every mean; "state" is detached and passed to the next call as
    `state=`, until the set ends; "hidden" holds the tensors that `hidden_l1` and `hidden_l2` penalise.

    `config` is a TrainerConfig or a dict, and `changes` are further options. See docs/trainer.md.
    """

    def __init__(
        self,
        model: Module,
        loss: LossFunction,
        config: Options = None,
        *,
        optimizer: Optimizer | None = None,
        **changes: Any,
    ) -> None:
        if not isinstance(model, Module) or not callable(loss):
            raise DTypeError("Trainer: it takes a Module, and then a function `loss(model, *batch)`.")
        if isinstance(loss, Loss):
            raise DTypeError(
                f"Trainer: `loss` is called as loss(model, *batch), which a {type(loss).__name__} cannot be. "
                "Pass `lambda model, x, y: criterion(model(x), y)`."
            )
        self._pipeline = GradientPipeline(model, config, optimizer=optimizer, **changes)
        self.model, self.loss = model, loss
        self.config, self.optimizer = self._pipeline.config, self._pipeline.optimizer
        self.epoch = 0  # Finished.
        self.step = 0  # Tried, over all epochs.
        self.last_cost = nan  # The loss of the last step.
        self.history: list[Row] = []
        self.stop_reason: str | None = None
        self._executor: Executor = LocalExecutor(model, loss, self._pipeline)
        self._learner = Learner(model, self.optimizer)
        self._best, self._guard, self._average = Best(), Guard(), Average(self.config.weight_averaging)
        self._reporter, self._writer = Reporter(self.config), Writer()
        self._iter_callbacks: list[Callback] = []
        self._epoch_callbacks: list[Callback] = []
        self._sets: dict[str, Any] = {}
        self._feed, self._means, self._carried = Feed(()), Means(), None
        self._evaluated: dict[str, Feed] = {}
        self._controllers = Controllers()
        self._stopped_by: list[str] = []
        self._identity: dict[str, Any] = {}
        self._loaded_run: dict[str, Any] | None = None
        self._is_running = self._is_averaged = False
        self._deadline = self._checkpoint_due = inf
        self._speed = ""

    # What the loops call.

    def _train_epoch(self) -> bool:
        """False if it was stopped before the end."""
        return train_epoch(self)

    def _stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def _place(self, batch_count: int) -> str:
        last = self._feed.done
        batches = f"batch {last}" if batch_count == 1 else f"the step over batches {last - batch_count + 1} to {last}"
        return f"{batches} of epoch {self.epoch + 1}"

    def _checkpoint(self) -> None:
        _saving.write_checkpoint(self)
        self._checkpoint_due = time.monotonic() + (self.config.checkpoint_seconds or inf)

    def _averaged(self) -> AbstractContextManager[None]:
        is_wanted = self._is_running and self._average.count and not self._is_averaged
        return self._average.in_place_of(self._pipeline._parameters) if is_wanted else nullcontext()

    # The interface.

    def train(
        self,
        train_set: Any,
        valid_set: Batches | None = None,
        test_set: Batches | None = None,
        controllers: Iterable[Any] = (),
    ) -> Iterator[Row]:
        """`run` as a generator that yields each epoch's row. Leaving it early finishes in the same way."""
        if self._is_running:
            raise TrainingError("Trainer: it is already training. Close the generator that `train` returned first.")
        self._sets, self._controllers = three_sets(train_set, valid_set, test_set), Controllers(controllers)
        config = self.config
        if config.workers is not None:
            self._sets["train"] = unread(self._sets["train"])
        for controller in self._controllers.named.values():
            controller._check(self)
        can_stop = config.max_seconds or self._controllers.named or self._iter_callbacks or self._epoch_callbacks
        if config.max_epochs is None and not can_stop and not (config.patience and self._sets["valid"] is not None):
            raise ArgumentError("Trainer: nothing would end this run. Set `max_epochs` or `max_seconds`.")
        if config.auto_save is not None:
            require_writable(config.auto_save)
        if self._feed.batches is not self._sets["train"]:
            to_skip, self._feed = self._feed.to_skip, Feed(self._sets["train"])
            self._feed.to_skip = to_skip
        self._feed.measure()
        self._evaluated = evaluation_feeds(self._sets, self._evaluated)
        if self.history and self.history[0]["epoch"] == 0:  # The final test of a run that finished no epoch.
            self.history = []
        return session(self)

    def run(
        self,
        train_set: Any,
        valid_set: Batches | None = None,
        test_set: Batches | None = None,
        controllers: Iterable[Any] = (),
    ) -> list[Row]:
        """Train until something stops it, go back to the best weights, test them, and return a row for each epoch.

        `train_set` may be an object that offers `train_set`, `valid_set` and `test_set`, as methods or attributes.
        A controller is a Controller, a scheduler, or a function `(trainer, row)` whose true result stops training.
        """
        for _ in self.train(train_set, valid_set, test_set, controllers):
            pass
        return list(self.history)

    def evaluate(self, batches: Batches) -> Row:
        """The mean loss and monitors over a set, in evaluation mode and without gradients."""
        for feed in self._evaluated.values():
            if feed.batches is batches:
                feed.note_pass()
        with closing(Progress("evaluation", batches, self.config.progress)) as progress, self._averaged():
            means = self._executor.evaluate(batches, progress.advance)
        if not means.weight:
            raise no_examples("evaluation", batches)
        return means.values()

    def stop(self) -> None:
        """Checkpoint and finish after the present step. Running again goes on from there."""
        self._stop("requested")

    def skip(self, batches: int) -> None:
        """Pass over the next `batches` training batches without using them."""
        if not hasattr(batches, "__index__") or batches < 0:
            raise ArgumentError(f"Trainer.skip: `batches` must be a whole number, not {batches!r}.")
        self._feed.to_skip = int(batches)

    def add_iter_callback(self, callback: Callback) -> None:
        """Call `callback(trainer)` after each step."""
        self._iter_callbacks.append(callback)

    def add_epoch_callback(self, callback: Callback) -> None:
        """Call `callback(trainer)` after each epoch. It may add numbers to that epoch's row, `history[-1]`."""
        self._epoch_callbacks.append(callback)

    @property
    def best_cost(self) -> float:
        """The best validation loss so far; infinity before there is one."""
        return self._best.cost

    @property
    def best_epoch(self) -> int:
        """Its epoch, from 1; 0 before there is one."""
        return self._best.epoch

    @property
    def best_params(self) -> Weights | None:
        """A copy of the model's `state_dict` at that epoch."""
        weights: Weights | None = copied(self._best.weights)
        return weights

    @property
    def learning_rate(self) -> float:
        """That of the optimizer's first group."""
        return float(self.optimizer.param_groups[0]["lr"])

    def scale_learning_rate(self, factor: float) -> None:
        """Multiply every group's rate, and those that this run's schedulers will set from now on."""
        for group in self.optimizer.param_groups:
            group.update({name: group[name] * factor for name in RATE_NAMES if name in group})
        for schedule in self._controllers.schedules.values():
            schedule._scale(factor)

    def restore_best(self) -> None:
        """Put the best weights so far, if any, in the model. The learning rate stays as it is."""
        if self._best.weights is not None:
            self._learner.load_weights(self._best.weights)
        if self._best.moments is not None:
            self._learner.load_moments(self._best.moments)

    def save_params(self, path: PathArgument) -> None:
        """Write the present weights and, with `record_free_params`, the rest of the trainer's state."""
        save(_saving.params(self), path)

    def load_params(self, path: PathArgument, *, exclude_free_params: bool = False) -> None:
        """Take in what `save_params` or `auto_save` wrote, a checkpoint, or a saved `state_dict`.

        The next run goes on from that place. With `exclude_free_params`, only the weights are taken.
        """
        contents = load(path)
        if not isinstance(contents, Mapping):
            raise FileFormatError(f"{os.fspath(path)}: it holds neither weights nor a trainer's state.")
        if not is_checkpoint(contents, path):
            self._learner.load_weights(contents)
        elif exclude_free_params:
            self._learner.load_weights(contents["model"])
        elif self._is_running:
            raise TrainingError("Trainer.load_params: during training, only `exclude_free_params=True` can be loaded.")
        else:
            _saving.restore(self, dict(contents))
