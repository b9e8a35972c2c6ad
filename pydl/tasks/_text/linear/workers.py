"""Taking a linear run's steps on Ray. A step depends on its arguments alone, so a lost one is simply taken again."""

import math
import pickle
from collections.abc import Iterator
from contextlib import ExitStack

from pydl._core.linear.matrix import SparseMatrix
from pydl.errors import ClusterError
from pydl.tasks._text.linear.steps import PAIRS_AT_ONCE, Arrays, Runner, Step
from pydl.train import TrainerConfig
from pydl.train._cluster.pool import Pool
from pydl.train._cluster.sums import Result, packed
from pydl.train._cluster.worker import Worker


class StepWorker(Worker):
    """The bytes that it unpickles come from the driver over Ray, and never from a file."""

    def _run(self, news: bytes, is_snapshot: bool, task: bytes | None, halvings: int) -> Result:
        if is_snapshot:
            self._matrices: list[SparseMatrix] = []  # Freed before the next are made.
            self._matrices = pickle.loads(news)
        steps = pickle.loads(task) if task else []
        return Result(states=[packed({name: compute(self._matrices[matrix]) for name, compute, matrix in steps})])


def dealt(steps: list[Step], workers: int) -> list[list[Step]]:
    """One round's steps for each worker. The longest step left goes to the lightest share, until that is full."""
    shares, loads = [list[Step]() for _ in range(workers)], [0] * workers
    for step in sorted(steps, key=lambda step: -step.pairs):
        lightest = loads.index(min(loads))
        if loads[lightest] >= max(PAIRS_AT_ONCE, max(loads)):
            break
        shares[lightest].append(step)
        loads[lightest] += step.pairs
    return shares


class ClusterRunner(Runner):
    """Ray starts with the first step, so a run that has none left does not start it."""

    def __init__(self, workers: int, address: str | None) -> None:
        # A node cannot be cut, so no time is too long for a step. A frozen worker is still noticed.
        self._config = TrainerConfig(workers=workers, address=address, worker_timeout=math.inf)
        self.processes, self._resources = workers, ExitStack()
        self._pool: Pool | None = None
        self._sent: list[SparseMatrix] = []  # What every member has.

    def _round(self, pool: Pool, steps: list[Step]) -> dict[str, Arrays]:
        for failures in range(tries := self._config.max_task_tries):
            is_snapshot = pool.gather() or any(step.matrix not in self._sent for step in steps)
            if is_snapshot:
                self._sent = list(dict.fromkeys(step.matrix for step in steps))
            tasks = [
                packed([(step.name, step.compute, self._sent.index(step.matrix)) for step in share])
                for share in dealt(steps, len(pool.members))
            ]
            result = pool.run(packed(self._sent) if is_snapshot else b"", is_snapshot, tasks, failures)
            if (failure := result.failure) is None:
                return {name: arrays for share in result.states for name, arrays in pickle.loads(share).items()}
            self._sent = []
        assert failure is not None
        raise (failure.kind or ClusterError)(f"A part of the linear model failed {tries} times: {failure.message}")

    def __call__(self, steps: list[Step]) -> Iterator[dict[str, Arrays]]:
        while steps:
            self._pool = self._pool or Pool(self._resources, self._config, StepWorker)
            yield (results := self._round(self._pool, steps))
            steps = [step for step in steps if step.name not in results]

    def close(self) -> None:
        self._sent = []
        self._resources.close()
