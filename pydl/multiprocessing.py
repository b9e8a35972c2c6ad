"""Python's `multiprocessing`, with all its names, and a way to run a function in several processes.

A tensor that is sent to another process is copied, unless `share_memory_` was called on it.
"""

import multiprocessing
import signal
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from pydl._ops.arguments import checked_choice, checked_integer, require
from pydl.errors import PydlError

__all__ = [
    "ProcessContext", "ProcessExitedException", "ProcessRaisedException", "get_all_sharing_strategies",
    "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip

GRACE_SECONDS = 5.0  # For the others to end after SIGTERM, once one process has failed.
_settings = {"strategy": "file_descriptor"}


def __getattr__(name: str) -> Any:
    if name in multiprocessing.__all__:
        return getattr(multiprocessing, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """What `set_sharing_strategy` was last given."""
    return _settings["strategy"]


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint: a shared tensor always travels as a file descriptor, and a loader's batches need none."""
    choices = tuple(sorted(get_all_sharing_strategies()))
    _settings["strategy"] = checked_choice("set_sharing_strategy", "new_strategy", new_strategy, choices)


class _ProcessError(PydlError, RuntimeError):
    error_index: int
    pid: int


class ProcessRaisedException(_ProcessError):
    """Process number `error_index` raised an error. The message has its traceback."""


class ProcessExitedException(_ProcessError):
    """Process number `error_index` ended with the status `exit_code`, which is negative for a signal."""

    exit_code: int


def _run(fn: Callable[..., object], index: int, args: tuple[Any, ...], report: Connection) -> None:
    try:
        fn(index, *args)
    except KeyboardInterrupt:  # The parent has had it too.
        sys.exit(128 + signal.SIGINT)
    except Exception:
        report.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self) -> None:
        self.processes: list[Any] = []
        self._reports: dict[Any, int] = {}  # Each pipe that may yet bring a traceback, with its process's number.
        self._running: dict[Any, int] = {}  # By sentinel.
        self._tracebacks: dict[int, str] = {}

    def _start(self, context: Any, fn: Callable[..., object], args: tuple[Any, ...], daemon: bool) -> None:
        index, (ours, theirs) = len(self.processes), context.Pipe(duplex=False)
        with theirs:
            process = context.Process(target=_run, args=(fn, index, args, theirs), daemon=daemon)
            process.start()
        self.processes.append(process)
        self._reports[ours] = self._running[process.sentinel] = index

    def pids(self) -> list[int]:
        """The system's id of each process, in the order of their indices."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait until a process ends, and return whether all have. If one failed, stop the others and raise."""
        # A long traceback fills its pipe, and the process cannot end until that has been read.
        ready = wait([*self._reports, *self._running], timeout) if self._running else []
        for report in [each for each in self._reports if each.poll()]:
            index = self._reports.pop(report)
            with report:
                try:
                    self._tracebacks[index] = report.recv()
                except EOFError:
                    continue
        for index in [self._running.pop(each) for each in ready if each in self._running]:
            self.processes[index].join()
            if self.processes[index].exitcode:
                self._stop()
                raise self._failure(index)
        return not self._running

    def _stop(self) -> None:
        for process in self.processes:
            process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def _failure(self, index: int) -> _ProcessError:
        code, error = self.processes[index].exitcode, _ProcessError()
        if index in self._tracebacks:
            error = ProcessRaisedException(f"spawn: process {index} failed.\n{self._tracebacks[index].rstrip()}")
        else:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            error = ProcessExitedException(f"spawn: process {index} {how}.")
            error.exit_code = code
        error.error_index, error.pid = index, self.processes[index].pid
        return error


def spawn(
    fn: Callable[..., object],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` new processes, and wait for them; or without `join`, return them."""
    require("spawn", checked_integer("spawn", "nprocs", nprocs) >= 0, "nprocs", nprocs, "0 or more")
    checked_choice("spawn", "start_method", start_method, tuple(multiprocessing.get_all_start_methods()))
    started = ProcessContext()
    try:
        for _ in range(nprocs):
            started._start(multiprocessing.get_context(start_method), fn, args, daemon)
        while join and not started.join():
            pass
    except BaseException:
        started._stop()
        raise
    return None if join else started


start_processes = spawn
