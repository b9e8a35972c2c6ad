"""Where the time and the memory go, by op, gradient rule and kernel."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from pydl._core.dispatch.observers import Kind, active_observers, add_observer, remove_observer
from pydl._core.dispatch.op import Op
from pydl._core.tensor.device import started_backends
from pydl._trace.report import columns, duration, size
from pydl.errors import UnsupportedError


class Section:
    """The totals for one label at one place in the table. `section[label]` is a section inside it."""

    def __init__(self) -> None:
        self.calls, self.seconds, self.allocated_bytes = 0, 0.0, 0
        self.children: dict[str, Section] = {}

    def __getitem__(self, label: str) -> Section:
        return self.children[label]


class Timer:
    """The observer that books the calls of the thread that made it."""

    kinds = Kind.PUBLIC | Kind.LAYER | Kind.KERNEL | Kind.ENGINE

    def __init__(self, root: Section) -> None:
        self._thread = threading.get_ident()
        self._memories = [backend.memory for backend in started_backends()]
        self._open = [(root, *self._read())]
        self._kind_above = 0

    def __call__(self, op: Op, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        above = self._kind_above
        if threading.get_ident() != self._thread or (op.kind == Kind.LAYER and above == Kind.PUBLIC):
            return proceed(*args, **kwargs)
        self._kind_above = op.kind
        self.enter(op.label(args))
        try:
            return proceed(*args, **kwargs)
        finally:
            self.leave()
            self._kind_above = above

    def _read(self) -> tuple[float, int]:
        allocated = 0
        for memory in self._memories:
            memory.synchronize()  # A device may still be running kernels that have returned.
            allocated += memory.allocated_bytes()
        return perf_counter(), allocated

    def enter(self, label: str) -> None:
        if threading.get_ident() == self._thread and self._open:
            siblings = self._open[-1][0].children
            if label not in siblings:
                siblings[label] = Section()
            self._open.append((siblings[label], *self._read()))

    def leave(self) -> None:
        if threading.get_ident() == self._thread and self._open:
            now, allocated = self._read()
            section, started, allocated_before = self._open.pop()
            section.calls += 1
            section.seconds += now - started
            section.allocated_bytes += allocated - allocated_before


class profile:
    """Time this thread's ops, gradient rules and kernels inside a `with` block. Print it for a table.

    `p["backward"]["linear.backward"]` is a row, with `calls`, `seconds`, `allocated_bytes` and `children`.
    """

    def __init__(self) -> None:
        self.total = Section()
        self._timer: Timer | None = None

    def __enter__(self) -> profile:
        if any(isinstance(each, Timer) for each in active_observers()):
            raise UnsupportedError("profile: another profile is running. To mark a part of it, use its section().")
        self._timer = Timer(self.total)
        add_observer(self._timer)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._timer is not None:
            remove_observer(self._timer)
            self._timer.leave()
            self._timer = None

    @contextmanager
    def section(self, label: str) -> Iterator[None]:
        """Give a block a row of its own, with the ops that it calls beneath it."""
        timer = self._timer
        if timer is None:
            raise UnsupportedError("section: the profile is not running.")
        timer.enter(label)
        try:
            yield
        finally:
            timer.leave()

    def __getitem__(self, label: str) -> Section:
        return self.total[label]

    def table(self, depth: int | None = None) -> str:
        """The rows down to `depth` levels, slowest first. Shares are of all that was measured."""
        seconds = sum(section.seconds for section in self.total.children.values())
        allocated = sum(section.allocated_bytes for section in self.total.children.values())
        rows = [["Section", "Calls", "Time", "Share", "Each", "Allocated", "Share", "Each"]]

        def add_rows(parent: Section, level: int) -> None:
            for label, row in sorted(parent.children.items(), key=lambda item: -item[1].seconds):
                calls = max(row.calls, 1)
                times = duration(row.seconds), f"{row.seconds / (seconds or 1):.1%}", duration(row.seconds / calls)
                share = f"{row.allocated_bytes / (allocated or 1):.1%}"
                sizes = size(row.allocated_bytes), share, size(row.allocated_bytes / calls)
                rows.append(["  " * level + label, f"{row.calls:,}", *times, *sizes])
                if depth is None or level + 1 < depth:
                    add_rows(row, level + 1)

        add_rows(self.total, 0)
        if not self.total.calls:  # Still running.
            return columns(rows, 1)
        covered = f"{seconds / (self.total.seconds or 1):.0%} of it in the rows below"
        heading = f"{duration(self.total.seconds)}, {covered}; {size(self.total.allocated_bytes)} allocated"
        return f"{heading}\n{columns(rows, 1)}"

    __repr__ = table
