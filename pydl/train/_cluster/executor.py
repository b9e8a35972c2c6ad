"""The executor that shares each step among workers.

Nothing is applied until every part of a round is in, and a part is a function of the weights, its examples and its
seed. So after any failure the round is simply dealt out again, and each example counts exactly once.
"""

import copy
import logging
import math
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy, zeros_like
from pydl._core.ops.random import default_generator
from pydl._core.tensor.sparse_rows import summed_rows
from pydl.errors import ClusterError, UnsupportedError
from pydl.io._shards.batches import Reader, UnreadBatch, unread
from pydl.nn import SyncBatchNorm
from pydl.nn._module.module import in_mode
from pydl.train._cluster.connection import dumps, import_ray
from pydl.train._cluster.mirror import Mirror, is_lazy, read, shared_tensors, takes_local_steps, write
from pydl.train._cluster.parts import Cut, cut
from pydl.train._cluster.pool import Pool
from pydl.train._cluster.sums import Failure, Key, Result, Rows, add_results, add_totals, packed
from pydl.train._cluster.worker import Task, Worker
from pydl.train._state import RunState
from pydl.train._step.batches import LossFunction, Means, Outcome
from pydl.train._step.buffers import Buffers
from pydl.train._step.splitting import join_states

logger = logging.getLogger("pydl")

EVALUATION_BATCHES = 8  # For each worker in a round.


class WorkerTraceback(Exception):
    """Shown as the cause of an error that a worker met."""


class ClusterExecutor:
    def __init__(self, state: RunState, loss: LossFunction) -> None:
        import_ray()
        model, pipeline = state.learner.model, state.pipeline
        if any(getattr(module, "max_norm", None) is not None for module in model.modules()):
            raise UnsupportedError("Trainer: a layer's `max_norm` cannot be used with `workers`.")
        if any(isinstance(module, SyncBatchNorm) for module in model.modules()):
            raise UnsupportedError("Trainer: `workers` do not share a batch's statistics, as SyncBatchNorm asks.")
        if any(buffer.is_sparse for buffer in model.buffers()):
            raise UnsupportedError("Trainer: a sparse buffer cannot be used with `workers`.")
        self._model, self._loss, self._pipeline, self._config = model, loss, pipeline, pipeline.config
        self._run, self._mirror, self._buffers, self._resources = state, Mirror(pipeline), Buffers(model), ExitStack()
        self._pool: Pool | None = None
        self._reader: Reader | None = None
        self._is_stateless = False  # Known once a round has carried nothing.
        self._pending: Result | None = None  # Its changes wait for the trainer's verdict on the step.
        self._rows: dict[Key, Any] = {}  # Those that the last sparse gradients had.
        self._halvings = 0
        self.bytes_sent = self.bytes_received = 0  # Of the last round's update, and of its summed results.

    def close(self) -> None:
        self._resources.close()

    def _workers(self) -> Pool:
        """Started on first use, so that a finished run does not start Ray."""
        if self._pool is None:
            gpus, run = int(self._pipeline._gpu is not None), self._run
            self._pool = Pool(self._resources, self._config, Worker, gpus, lambda: run.stop_reason is not None)
        return self._pool

    def _news(self) -> tuple[bytes, bool]:
        """An update, or else a whole snapshot, and whether it is that."""
        if (update := self._mirror.update()) is not None:
            self.bytes_sent = sum(each.nbytes for each in update.values())
            return packed(update), False
        pipeline: Any = copy.copy(self._pipeline)
        pipeline.optimizer = pipeline.optimizer if takes_local_steps(pipeline) else None
        snapshot = dumps((pipeline, self._loss, self._reader))
        self.bytes_sent = len(snapshot)
        return snapshot, True

    def _deal(self, batches: Sequence[Any], first: int, learn: bool, count: int) -> tuple[list[Any], Cut, int]:
        """Each worker's steps, how the first batch was cut, and how many batches were taken.

        A state is carried within a worker, so a round ends where batches begin to be cut differently.
        """
        if not learn and self._is_stateless:
            wholes = [cut(batch, 1, self._config).pieces for batch in batches[first:]]
            size = -(-len(wholes) // count)
            shares = [wholes[start : start + size] for start in range(0, len(wholes), size)]
            return shares, Cut(shares, None), len(wholes)
        cuts = [cut(batches[first], count, self._config)]
        for batch in batches[first + 1 :]:
            following = cut(batch, count, self._config)
            if not self._is_stateless and following.sizes != cuts[0].sizes:
                break
            cuts.append(following)
        step_size = self._config.gradient_accumulation if learn else 1
        lanes: dict[int, dict[int, list[Any]]] = {}
        for number, each in enumerate(cuts, first):
            for lane, piece in enumerate(each.pieces):
                lanes.setdefault(lane, {}).setdefault(number // step_size, []).append(piece)
        return [list(steps.values()) for steps in lanes.values()], cuts[0], len(cuts)

    def _round(
        self, batches: Sequence[Any], first: int, state: Any, learn: bool, seed: int, name: str
    ) -> tuple[Result, Any, int]:
        """Run some of `batches`, from `first`. Returns their result, the state after them, and their number."""
        pool, config, groups = self._workers(), self._config, []
        if isinstance(batches[first], UnreadBatch) and batches[first].reader is not self._reader:
            self._reader = batches[first].reader
            self._mirror.forget()
        if learn and takes_local_steps(self._pipeline):
            groups = [
                {k: v for k, v in each.items() if k != "params"} for each in self._pipeline.optimizer.param_groups
            ]
        for failures in range(config.max_task_tries):
            if pool.gather():
                logger.info("A worker has joined: there are %d.", len(pool.members))
                self._mirror.forget()
            lanes, leading, taken = self._deal(batches, first, learn, len(pool.members))
            states = [None] * len(lanes) if state is None else leading.states(state, config)
            key = [default_generator.initial_seed(), learn, seed, first]
            tasks = [dumps(Task(lanes[n], states[n], learn, [*key, n], groups)) for n in range(len(lanes))]
            result = pool.run(*self._news(), tasks, failures)
            if result.failure is None:
                break
            self._mirror.forget()
        else:
            assert result.failure is not None
            raise self._error(result.failure, f"{name} (part {result.failure.part + 1} of {len(lanes)})")
        if result.halvings > self._halvings:
            logger.warning("Out of memory: a worker now runs its share in up to %d parts.", 2**result.halvings)
        self._halvings, self.bytes_received, self._is_stateless = result.halvings, result.nbytes, not result.states
        return result, join_states([*map(pickle.loads, result.states)] or [None], config), taken

    def _error(self, failure: Failure, name: str) -> Exception:
        tries = self._config.max_task_tries
        message = f"Trainer: {name} failed {'once' if tries == 1 else f'{tries} times'}: {failure.message}"
        error = (failure.kind or ClusterError)(message)
        error.__cause__ = WorkerTraceback(failure.traceback) if failure.traceback else None
        return error

    def _apply_changes(self) -> None:
        result, self._pending = self._pending, None
        if result is None or not result.changes:
            return
        tensors, weight = shared_tensors(self._pipeline), Means(result.totals).weight
        for key, change in result.changes.items():
            if key not in tensors:  # An optimizer's state appears at a parameter's first step.
                parameter = self._pipeline._everything[key[1]]
                is_alike = change.ids is not None or (change.values.shape == parameter.shape and key[2] != "step")
                tensors[key] = zeros_like(parameter if is_alike else from_numpy(np.array(change.values)))
                self._pipeline.optimizer.state[parameter][key[2]] = tensors[key]
            before = read(tensors[key], change.ids).values
            with np.errstate(all="ignore"):
                mean = change.values / weight
                after = before + (mean if before.dtype.kind == "f" else np.rint(mean).astype(np.int64))
            write(tensors[key], Rows(change.ids, np.asarray(after, before.dtype)))
            if change.ids is not None:
                self._mirror.note_rows(key, change.ids)

    def _set_gradients(self, gradients: dict[Key, Rows], weight: float) -> None:
        for (_, number), rows in gradients.items():
            parameter = self._pipeline._everything[number]
            with np.errstate(all="ignore"):
                values = from_numpy(np.asarray(rows.values / float(weight))).to(parameter.device)
            if rows.ids is None:
                parameter.grad = values
            else:
                parameter.grad = summed_rows(from_numpy(rows.ids).to(parameter.device), values, len(parameter))

    def begin_pass(self) -> None:
        self._workers()
        self._mirror.forget()
        self._is_stateless = False

    def gradients(self, batches: Sequence[Any], state: Any) -> Outcome:
        """After local steps there are none: `after_step` moves the weights instead."""
        self._pipeline.zero_grad()
        self._pending, results, done = None, [], 0
        step, name = self._run.step, self._run.place(len(batches))
        self._buffers.note()
        while done < len(batches):
            self._apply_changes()
            self._pending, state, taken = self._round(batches, done, state, True, step, name)
            results.append(self._pending)
            done += taken
            if not math.isfinite(self._pending.totals.get("loss", [0])[0]):
                break
        total = add_results(results)
        means = Means(total.totals)
        self._set_gradients(total.gradients, means.weight)
        self._rows = {key: rows.ids for key, rows in total.gradients.items() if rows.ids is not None}
        row = means.values() or {"loss": 0.0}
        outcome = Outcome(tuple(row), [means.weight, *row.values()], state)
        outcome.penalty = total.penalty / (means.weight or 1)
        return outcome

    def after_step(self) -> None:
        self._apply_changes()
        for key, ids in self._rows.items() if is_lazy(self._pipeline.optimizer) else ():
            self._mirror.note_rows(key, ids)

    def undo(self) -> None:
        self._buffers.undo()  # Earlier rounds of the step have been applied.
        self._pending = None

    def evaluate(self, batches: Iterable[Any], on_batch: Callable[[Means], None]) -> Means:
        means, state, done, remaining = Means(), None, 0, iter(unread(batches))
        self.begin_pass()
        try:
            with in_mode(self._model, training=False):
                size = 1  # The first batch shows whether a state is carried.
                while group := list(islice(remaining, size)):
                    first, name = 0, f"the evaluation of batches {done + 1} to {done + len(group)}"
                    while first < len(group):
                        result, state, taken = self._round(group, first, state, False, done, name)
                        add_totals(means, result.totals)
                        first += taken
                    for _ in group:
                        on_batch(means)
                    done, size = done + len(group), EVALUATION_BATCHES * len(self._workers().members)
        finally:
            self.begin_pass()
        return means
