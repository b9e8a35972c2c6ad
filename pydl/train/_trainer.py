"""The loop over epochs and batches."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from pydl.autograd import set_grad_enabled
from pydl.errors import ArgumentError, TrainingError
from pydl.nn import Module
from pydl.nn._module import in_mode
from pydl.nn.utils._clipping import gradient_values, scale_down, total_norm
from pydl.optim import Optimizer
from pydl.train._batches import LossFunction, Means, Outcome, run_batch
from pydl.train._config import TrainerConfig, as_config, build_optimizer
from pydl.train._progress import Progress, report_epoch

Row = dict[str, float]

# Called after each epoch with the trainer and the epoch's row. A true result stops training.
Controller = Callable[["Trainer", Row], object]


class Trainer:
    """Trains `model` by calling `loss(model, *batch)` on each batch of a set: any re-iterable of tuples.

    `loss` returns a scalar Tensor, or a dict with it under "loss" and any monitors. Two more keys are special:
    "weight" (say, tokens) replaces the batch size in every mean, and a batch of weight 0 is skipped; "state" is
    detached and passed to the next call as `state=`, until the set ends.

    A set may name what its weights count, for the progress display, in an attribute `unit`.
    """

    def __init__(
        self,
        model: Module,
        loss: LossFunction,
        config: TrainerConfig | Mapping[str, Any] | None = None,
        *,
        optimizer: Optimizer | None = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.config = as_config(config)
        if optimizer is not None and (self.config.method, self.config.learning_rate) != (None, None):
            raise ArgumentError("Trainer: give either `optimizer` or the options `method` and `learning_rate`.")
        self.optimizer = build_optimizer(self.config, model.parameters()) if optimizer is None else optimizer
        self.epoch = 0

    def _step(self, outcome: Outcome, where: str) -> None:
        self.optimizer.zero_grad()
        outcome.loss.backward()
        grads = gradient_values(self.optimizer._parameters())
        norm = total_norm(grads)
        if not math.isfinite(outcome.values["loss"] + norm):
            raise TrainingError(
                f"Trainer: {where} has a loss of {outcome.values['loss']:.4g} and a gradient norm of {norm:.4g}. "
                "The weights are as they were before it. Try a lower learning rate."
            )
        if self.config.gradient_clipping is not None:
            scale_down(grads, norm, self.config.gradient_clipping)
        self.optimizer.step()

    def _pass(self, title: str, batches: Iterable[Any], learn: bool) -> Means:
        means, state = Means(), None
        progress = Progress(title, batches, _unit(batches), self.config.progress)
        with closing(progress), in_mode(self.model, training=learn):
            for number, batch in enumerate(batches, 1):
                with set_grad_enabled(learn):
                    outcome = run_batch(self.loss, self.model, batch, state, self.config.batch_dim)
                state = outcome.state
                if outcome.weight > 0:
                    if learn:
                        self._step(outcome, f"batch {number} of {title}")
                    means.add(outcome)
                progress.advance(means)
        if means.weight == 0:
            advice = " It must be re-iterable, like a list, not an iterator." if isinstance(batches, Iterator) else ""
            raise TrainingError(f"Trainer: the set for {title} gave no examples.{advice}")
        return means

    def evaluate(self, batches: Iterable[Any]) -> Row:
        """The mean loss and monitors over a set, in evaluation mode and without gradients."""
        return self._pass("evaluation", batches, learn=False).values()

    def train(self, train_set: Iterable[Any], valid_set: Iterable[Any] | None = None) -> Iterator[Row]:
        """Train up to epoch `max_epochs`, yielding after each its `epoch`, `loss`, `valid_loss` and monitors."""
        while self.epoch < self.config.max_epochs:
            started = time.perf_counter()
            means = self._pass(f"epoch {self.epoch + 1}", train_set, learn=True)
            speed = means.weight / (time.perf_counter() - started)
            self.epoch += 1
            row = {"epoch": float(self.epoch), **means.values()}
            if valid_set is not None:
                row |= {f"valid_{name}": value for name, value in self.evaluate(valid_set).items()}
            if self.config.progress:
                report_epoch(row, speed, _unit(train_set))
            yield row

    def run(
        self,
        train_set: Iterable[Any],
        valid_set: Iterable[Any] | None = None,
        test_set: Iterable[Any] | None = None,
        controllers: Iterable[Controller] = (),
    ) -> list[Row]:
        """Train until `max_epochs` or a controller stops it. Returns the rows; the last also has `test_loss`, ..."""
        history, controllers = [], list(controllers)
        for row in self.train(train_set, valid_set):
            history.append(row)
            verdicts = [controller(self, row) for controller in controllers]
            if any(verdicts):
                break
        if test_set is not None:
            history = history or [{"epoch": float(self.epoch)}]
            history[-1] |= {f"test_{name}": value for name, value in self.evaluate(test_set).items()}
        return history


def _unit(batches: object) -> str:
    return str(getattr(batches, "unit", "examples"))
