"""A worker: a copy of the model that runs its part of some batches, and is then as it was before."""

import math
import os
import pickle
import random
import traceback
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.optim import read_numbers
from pydl._core.ops.random import manual_seed
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._runtime import set_num_threads
from pydl.autograd import set_grad_enabled
from pydl.errors import PydlError, UnsupportedError
from pydl.io._shards.batches import UnreadBatch
from pydl.train._cluster.connection import dumps
from pydl.train._cluster.mirror import is_lazy, read, shared_tensors, takes_local_steps, write
from pydl.train._cluster.sums import Failure, Key, Result, Rows, add_packed, packed
from pydl.train._step.batches import Means
from pydl.train._step.buffers import SMALL, mark_of
from pydl.train._step.executor import LocalExecutor

Touched = dict[int, list[NDArray[np.int64] | None]]  # For a parameter, the rows of each local step; None is all.


class Task(NamedTuple):
    steps: list[list[Any]]  # The batches of each step. Only local steps and evaluation have several.
    state: Any
    learn: bool
    seed: list[int]
    groups: list[dict[str, Any]]  # The optimizer's options, for local steps.


def _weighted(values: NDArray[Any], weight: float) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.asarray(values * float(weight))


class Replica:
    """The bytes that it unpickles come from the driver over Ray, like the rest of a call, and never from a file."""

    def __init__(self, snapshot: bytes) -> None:
        self._pipeline, loss, self._reader = pickle.loads(snapshot)
        self._executor = LocalExecutor(self._pipeline._model, loss, self._pipeline)
        self._executor.begin_pass()
        self._is_local = takes_local_steps(self._pipeline)
        self._tensors = shared_tensors(self._pipeline)
        may_change = [key for key in self._tensors if self._is_local or key[0] == "buffer"]
        self._originals = {key: read(self._tensors[key]).values.copy() for key in may_change}

    def take(self, update: dict[Key, Rows]) -> None:
        for key, rows in update.items():
            if key[0] == "buffer" and np.array_equal(rows.values, self._originals[key]):
                continue  # A constant may be read-only.
            write(self._tensors[key], rows)
            if key in self._originals:
                self._originals[key][... if rows.ids is None else rows.ids] = rows.values

    def _local_step(self, loss: float, touched: Touched) -> bool:
        pipeline = self._pipeline
        pipeline._measure()
        if not (pipeline._is_finite and math.isfinite(loss)):
            return False
        pipeline._apply()
        for number, parameter in enumerate(pipeline._everything):
            if (grad := parameter.grad) is not None:
                is_sparse = isinstance(grad, SparseRows) and is_lazy(pipeline.optimizer)
                touched.setdefault(number, []).append(grad.indices().numpy(force=True)[0] if is_sparse else None)
        return True

    def _gradients(self, weight: float) -> dict[Key, Rows]:
        gradients: dict[Key, Rows] = {}
        for number, parameter in enumerate(self._pipeline._everything):
            if isinstance(grad := parameter.grad, SparseRows):
                ids, values = grad.indices().numpy(force=True)[0], grad.values().numpy(force=True)
                gradients["parameter", number] = Rows(ids, _weighted(values, weight))
            elif grad is not None:
                gradients["parameter", number] = Rows(None, _weighted(grad.numpy(force=True), weight))
        return gradients

    def _take_back(self, weight: float, marks: dict[Key, Any], touched: Touched) -> dict[Key, Rows]:
        """Undo what the task changed, and return the changes."""
        changes, tensors, parameters = {}, shared_tensors(self._pipeline), self._pipeline._everything
        for key, tensor in tensors.items():
            is_written, original = marks.get(key) != mark_of(tensor), self._originals.get(key)
            ids: NDArray[np.int64] | None = None
            if key[0] == "buffer":
                if original is None or original.shape != tensor.shape:
                    raise UnsupportedError(f"with `workers`, the loss must not add or resize the buffer `{key[1]}`.")
                if not is_written and tensor.numel() > SMALL:
                    continue
            elif key[1] not in touched:
                if is_written and key[0] == "parameter" and not self._is_local:
                    raise UnsupportedError("with `workers`, the loss must not change a parameter, as `max_norm` does.")
                continue
            elif tensor.shape == parameters[key[1]].shape and all(each is not None for each in touched[key[1]]):
                ids = np.unique(np.concatenate(touched[key[1]]))  # type: ignore[arg-type]
            now = read(tensor, ids).values
            before = np.zeros_like(now) if original is None else original[... if ids is None else ids]
            if original is None or not np.array_equal(now, before):
                with np.errstate(all="ignore"):
                    change = np.where(now == before, 0, np.subtract(now, before, dtype=np.result_type(now, "f")))
                changes[key] = Rows(ids, _weighted(change, weight))
                write(tensor, Rows(ids, before))
        for key in tensors.keys() - self._tensors.keys():
            del self._pipeline.optimizer.state[parameters[key[1]]][key[2]], tensors[key]
        self._tensors = tensors
        return changes

    def run(self, task: Task, halvings: int) -> Result:
        seed = int(np.random.SeedSequence(task.seed).generate_state(1, np.uint64)[0])
        manual_seed(seed)
        random.seed(seed)
        np.random.seed(divmod(seed, 1 << 32))
        if task.groups:
            for group, options in zip(self._pipeline.optimizer.param_groups, task.groups, strict=True):
                group.update(options)
        executor, means, result, state = self._executor, Means(), Result(), task.state
        executor._halvings = max(executor._halvings, halvings)
        marks = {key: mark_of(each) for key, each in self._tensors.items()}
        touched: Touched = {}
        for step in task.steps:
            batches = [self._reader.read(each) if isinstance(each, UnreadBatch) else each for each in step]
            with set_grad_enabled(task.learn):
                outcome = executor.gradients(batches, state, task.learn)
            numbers, _ = read_numbers([*outcome.scalars, outcome.penalty], ())
            state, result.halvings = outcome.state, max(result.halvings, executor._halvings)
            if not (weight := outcome.weight(numbers)):
                continue
            result.penalty += weight * numbers[-1]
            means.add(outcome.names, numbers)
            if task.learn and self._is_local and not self._local_step(numbers[1], touched):
                means.totals()["loss"][0] = math.nan  # The driver then refuses everyone's steps.
                break
        if task.learn and means.weight and not self._is_local:
            result.gradients = self._gradients(means.weight)
        changes = self._take_back(means.weight, marks, touched)
        result.totals, result.changes = means.totals(), changes if means.weight else {}
        result.states = [] if state is None else [dumps(state)]
        return result


class Worker:
    """The Ray actor. `ping` runs on a thread of its own, so it answers during a task."""

    def __init__(self, threads: int, home: str | None) -> None:
        set_num_threads(threads)
        if home is not None:  # A private Ray has a scratch home, which the user's code must not see.
            os.environ["HOME"] = home
        self._replica: Replica | None = None

    def ping(self) -> int:
        return os.getpid()

    def _run(self, news: bytes, is_snapshot: bool, task: bytes | None, halvings: int) -> Result:
        if is_snapshot:
            self._replica = None  # Freed before the next is made.
            self._replica = Replica(news)
        assert self._replica is not None
        if not is_snapshot:
            self._replica.take(pickle.loads(news))
        return Result() if task is None else self._replica.run(pickle.loads(task), halvings)

    def run(self, news: bytes, is_snapshot: bool, part: int, task: bytes | None, halvings: int) -> bytes:
        """`news` is a snapshot, or an update to the last one. A worker without a task only keeps up."""
        try:
            return packed(self._run(news, is_snapshot, task, halvings))
        except Exception as error:
            kind = next((each for each in type(error).__mro__ if each.__module__ == PydlError.__module__), None)
            message = str(error) if kind else f"{type(error).__name__}: {error}"
            return packed(Result(failure=Failure(part, kind, message, traceback.format_exc())))

    def relay(self, news: bytes) -> bytes:
        """A copy on this node, so that the driver need not serve every worker itself."""
        return news

    def add(self, *results: bytes) -> bytes:
        return packed(add_packed(results))
