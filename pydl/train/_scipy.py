"""Full-batch training by scipy.optimize."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import from_numpy
from pydl._core.ops.optim import read_numbers
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._extras import import_extra
from pydl.autograd import enable_grad
from pydl.errors import ArgumentError, TrainingError
from pydl.nn import Module
from pydl.nn._module.module import in_mode
from pydl.train._config import Options, TrainerConfig, as_config
from pydl.train._loop import Loop
from pydl.train._sets import no_examples
from pydl.train._step.batches import LossFunction, Means
from pydl.train._step.buffers import Buffers
from pydl.train._step.methods import RULE_OPTIONS
from pydl.train._trainer import Trainer
from pydl.utils.data._generators import Generators

Vector = NDArray[np.float64]

METHODS = ("l-bfgs-b", "bfgs", "cg", "newton-cg", "trust-ncg", "dogleg")
STEP_OPTIONS = "gradient_accumulation gradient_clipping gradient_tolerance weight_averaging checkpoint_every"


class ScipyTrainer(Trainer):
    """A Trainer whose epoch is `scipy_updates` iterations of `scipy.optimize.minimize` on the whole training set.

    `method` is one of l-bfgs-b (the default), bfgs, cg, newton-cg, trust-ncg and dogleg. The last three take their
    curvature from differences of gradients, so they suit float64 models. Each epoch starts the method afresh.
    """

    def __init__(self, model: Module, loss: LossFunction, config: Options = None, **changes: Any) -> None:
        given = dict(config if isinstance(config, Mapping) else vars(as_config(config))) | changes
        self.method = str(given.pop("method", None) or METHODS[0]).lower()
        if self.method not in METHODS:
            raise ArgumentError(f"ScipyTrainer: `method` is {self.method!r}; choose from {', '.join(METHODS)}.")
        super().__init__(model, loss, given)
        unused = [*RULE_OPTIONS, *STEP_OPTIONS.split(), "workers"]
        unused += () if self.method == "l-bfgs-b" else ("weight_bound",)
        for name in unused:
            if getattr(self.config, name) != getattr(TrainerConfig, name):
                raise ArgumentError(f"ScipyTrainer: the method {self.method!r} has no use for `{name}`.")
        self._minimize = import_extra("scipy.optimize", "scipy", "ScipyTrainer").minimize

    def _new_loop(self, *parts: Any) -> Loop:
        return _ScipyLoop(self.method, self._minimize, *parts)


class _ScipyLoop(Loop):
    def __init__(self, method: str, minimize: Any, *parts: Any) -> None:
        super().__init__(*parts)
        self._method, self._minimize, self._buffers = method, minimize, Buffers(self.state.learner.model)

    def _set_weights(self, vector: Vector) -> None:
        ends = np.cumsum([each.numel() for each in self._free])
        for parameter, values in zip(self._free, np.split(vector, ends[:-1]), strict=True):
            parameter.detach().copy_(from_numpy(values.reshape(parameter.shape).copy()))

    def _objective(self, vector: Vector) -> tuple[float, Vector]:
        """The loss with its penalties, and its gradient. Each call draws the same dropout masks."""
        self._set_weights(vector)
        Generators().set(self._epoch_random)
        self.state.means, total, gradient, state = Means(), 0.0, np.zeros_like(vector), None
        self._buffers.note()
        for batch in self._batches:
            outcome = self.executor.gradients([batch], state)
            numbers, _ = read_numbers([*outcome.scalars, outcome.penalty], ())
            state = outcome.state
            if weight := outcome.weight(numbers):
                self.state.means.add(outcome.names, numbers)
                total += weight * (numbers[1] + numbers[-1])
                gradient += weight * np.concatenate([_flat_gradient(each) for each in self._free])
        if not self.state.means.weight:
            raise no_examples(f"epoch {self.state.epoch + 1}", self.feed.batches)
        l1, l2 = self.config.weight_l1, self.config.weight_l2
        value = total / self.state.means.weight + l1 * np.abs(vector).sum() + l2 * (vector @ vector)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            self._buffers.undo()
            return math.inf, np.zeros_like(vector)  # A line search backs away from it.
        return value, gradient / self.state.means.weight + l1 * np.sign(vector) + 2 * l2 * vector

    def _curvature_along(self, vector: Vector, direction: Vector) -> Vector:
        precision = 2.0 ** (-52 if all(each.element_size() == 8 for each in self._free) else -23)
        size = precision ** (1 / 3) * (1 + np.abs(vector).max()) / (np.abs(direction).max() or 1)
        ahead, behind = (self._objective(vector + sign * size * direction)[1] for sign in (1, -1))
        return np.asarray((ahead - behind) / (2 * size))

    def _hessian(self, vector: Vector) -> Vector:
        """Made positive definite, as dogleg needs."""
        rough = np.stack([self._curvature_along(vector, direction) for direction in np.eye(len(vector))])
        values, vectors = np.linalg.eigh((rough + rough.T) / 2)
        return np.asarray((vectors * np.abs(values).clip(1e-8 * (np.abs(values).max() or 1))) @ vectors.T)

    def _after_iteration(self, vector: Vector) -> None:
        self.state.step += 1
        self._set_weights(vector)
        self.after_step()

    def train_epoch(self) -> bool:
        self._batches = [batch for group in self.feed.groups(sys.maxsize) for batch in group]
        self.feed.end_pass()
        self._free = [each for each in self.state.pipeline._parameters if each.requires_grad]
        self._epoch_random, bound = Generators().states(), self.config.weight_bound
        start = np.concatenate([each.numpy(force=True).ravel() for each in self._free]).astype(np.float64)
        settings: dict[str, Any] = {"bounds": [(-bound, bound)] * len(start)} if bound else {}
        if self._method in ("newton-cg", "trust-ncg", "dogleg"):
            settings |= {"hess": self._hessian} if self._method == "dogleg" else {"hessp": self._curvature_along}
        settings |= {"method": self._method, "jac": True, "options": {"maxiter": self.config.scipy_updates}}
        self.executor.begin_pass()
        with in_mode(self.state.learner.model, training=True), enable_grad(), self.state.pipeline._freezing():
            try:
                with np.errstate(all="ignore"):
                    end = self._minimize(self._objective, start, callback=self._after_iteration, **settings).x
                if not math.isfinite(self._objective(end)[0]):
                    raise TrainingError(
                        f"ScipyTrainer: the loss or gradient is not finite in epoch {self.state.epoch + 1}."
                    )
            except BaseException:
                self.state.means = Means()
                self._set_weights(start)  # Not some point that a line search was only trying.
                raise
        self._batches, self.state.last_cost = [], self.state.means.values()["loss"]
        return True


def _flat_gradient(parameter: Any) -> NDArray[Any]:
    grad = parameter.grad.to_dense() if isinstance(parameter.grad, SparseRows) else parameter.grad
    return np.zeros(parameter.numel()) if grad is None else np.asarray(grad.numpy(force=True).ravel())
