"""The main process's side of the workers."""

import multiprocessing
import os
import pickle
import signal
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from pickle import PicklingError
from typing import Any

from pydl.errors import ArgumentError, DataLoaderError
from pydl.utils.data import _transport
from pydl.utils.data._fetch import Source
from pydl.utils.data._worker import BATCH, ERROR, Initialiser, Request, run_worker
from pydl.utils.data._worker_info import WorkerInfo

GRACE_SECONDS = 1.0  # For a worker to finish its batch and leave by itself.
WATCH_SECONDS = 0.5  # Between looks at the workers that are not being waited for.


def checked_context(context: Any) -> Any:
    if context is None or isinstance(context, str):
        if context is not None and context not in (methods := multiprocessing.get_all_start_methods()):
            raise ArgumentError(f"DataLoader: `multiprocessing_context` must be one of {methods}, not {context!r}.")
    elif not hasattr(context, "Process"):
        raise ArgumentError(f"DataLoader: `multiprocessing_context` must be a context or its name, not {context!r}.")
    return multiprocessing.get_context(context) if isinstance(context, str) else context


def _start(process: Any) -> None:
    try:
        process.start()
    except (PicklingError, AttributeError, TypeError) as error:  # Pickle raises each, for different objects.
        raise DataLoaderError(
            f"DataLoader: the dataset or one of the loader's functions cannot be sent to a worker: {error}. "
            "Define it at the top of a module, or pass multiprocessing_context='fork'."
        ) from error


def _stop(owner: int, processes: list[Any], connections: list[Connection]) -> None:
    if os.getpid() != owner:  # A forked child inherits the pool, but not the workers.
        return
    for connection in connections:
        with suppress(OSError):
            connection.send(None)
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.is_alive():
            process.kill()
            process.join()
    for connection in connections:
        connection.close()


class Pool:
    """Worker processes, which stop when this is closed or dropped."""

    def __init__(self, source: Source, count: int, seed: int, initialise: Initialiser, context: Any) -> None:
        self.processes: list[Any] = []
        self.connections: list[Connection] = []
        self.owner, self.seed, self.ticket = os.getpid(), seed, 0
        self.close = weakref.finalize(self, _stop, self.owner, self.processes, self.connections)
        Finalize(self, self.close, exitpriority=0)  # Or at exit multiprocessing would send SIGTERM, and wait for ever.
        context = context or multiprocessing
        try:
            for number in range(count):
                ours, theirs = context.Pipe()
                self.connections.append(ours)
                with theirs:
                    arguments = theirs, source, WorkerInfo(number, count, seed + number, source.dataset), initialise
                    process = context.Process(target=run_worker, args=arguments, daemon=True)
                    _start(process)
                self.processes.append(process)
        except BaseException:
            self.close()
            raise

    @property
    def is_usable(self) -> bool:
        return self.close.alive and self.owner == os.getpid()

    def _death(self, number: int) -> DataLoaderError:
        process = self.processes[number]
        process.join(GRACE_SECONDS)
        code = process.exitcode
        if code is not None and code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
            how += ", which often means that memory ran out" if code == -9 else ""
        else:
            how = f"exited unexpectedly with status {code}"
        return DataLoaderError(
            f"DataLoader: worker {number} (pid {process.pid}) {how}. To debug the dataset, try num_workers=0."
        )

    def ask(self, number: int, request: Request) -> None:
        with suppress(ConnectionError):  # `answer` reports the death, after the batches that came before it.
            self.connections[number].send(request)

    def _await(self, number: int, timeout: float) -> Any:
        connection, deadline = self.connections[number], time.monotonic() + (timeout or float("inf"))
        while True:
            if wait([connection], max(min(WATCH_SECONDS, deadline - time.monotonic()), 0)):
                try:
                    ticket, message, buffers = _transport.receive(connection)
                except (EOFError, OSError):
                    raise self._death(number) from None
                if ticket == self.ticket:
                    return pickle.loads(message, buffers=buffers)
            elif dead := [other for other, process in enumerate(self.processes) if not process.is_alive()]:
                raise self._death(dead[0])
            elif time.monotonic() >= deadline:
                raise DataLoaderError(f"DataLoader: timed out after {timeout} seconds, waiting for worker {number}.")

    def answer(self, number: int, timeout: float) -> tuple[int, Any]:
        """The reply to the oldest of this pass's requests to worker `number`."""
        try:
            reply: tuple[int, Any] = self._await(number, timeout)
        except BaseException:  # Even after Ctrl-C, half of a message may be left in the pipe.
            self.close()
            raise
        return reply


class Prefetcher(Iterator[Any]):
    """One pass. Workers are asked in turn and their answers taken in the same order, so timing changes nothing."""

    def __init__(
        self, pool: Pool, keys: Iterator[Any], first: int, lap: int, depth: int, timeout: float, owns_pool: bool
    ) -> None:
        pool.ticket += 1
        self.pool, self.ticket, self.lap, self.timeout, self.owns_pool = pool, pool.ticket, lap, timeout, owns_pool
        self.keys, self.count = enumerate(keys, first), len(pool.processes)
        self.awaited: deque[int] = deque()  # The worker that has each unanswered request.
        for number in range(first, first + depth * self.count):
            self._ask(number % self.count)

    def _ask(self, worker: int) -> None:
        for number, key in self.keys:
            self.pool.ask(worker, Request(self.ticket, self.lap, number, key))
            self.awaited.append(worker)
            return

    def __next__(self) -> Any:
        while self.awaited:
            if self.ticket != self.pool.ticket:
                raise DataLoaderError("DataLoader: with `persistent_workers`, starting a pass ends the one before it.")
            if not self.pool.is_usable:
                raise DataLoaderError("DataLoader: this pass's workers have been stopped. Start a new pass.")
            worker = self.awaited[0]
            kind, value = self.pool.answer(worker, self.timeout)
            self.awaited.popleft()
            if kind in (BATCH, ERROR):
                self._ask(worker)
            if kind == BATCH:
                return value
            if kind == ERROR:
                raise _error_from(worker, *value)
        if self.owns_pool:
            self.pool.close()
        raise StopIteration


def _error_from(worker: int, error: BaseException | None, text: str) -> BaseException:
    """The worker's own error where it could be sent, with the worker's traceback as its cause."""
    report = DataLoaderError(f"DataLoader: worker {worker} failed.\n{text.rstrip()}")
    if error is None or isinstance(error, StopIteration):
        return report
    error.__cause__ = report
    return error
