"""The state of one run of a model on stand-ins for its inputs. It belongs to the thread that exports."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from pydl.errors import UnsupportedError


class Diverged(BaseException):
    """A run that was sent down the other side of a comparison went on computing."""


class Trace:
    """With `reversed_decision`, that comparison of sizes gets the answer that the example inputs would not give."""

    def __init__(self, opset: int, reversed_decision: int | None = None) -> None:
        self.opset = opset
        self.made: dict[Any, Any] = {}  # Nodes and small constants by their description, so that each is made once.
        self.stand_ins: dict[int, tuple[Any, Any]] = {}  # By id: an object of the user's, and what replaces it.
        self.followed: list[Any] = []  # The real tensors that ops have given to the model.
        self.requirements: dict[Any, str] = {}  # What the graph checks when it runs: a bool, and that in words.
        self.decisions: dict[Any, tuple[bool, str]] = {}  # The comparisons of free sizes that Python has acted on.
        self.reversed_decision = reversed_decision
        self.failure = ""  # What an op has raised for the example inputs.
        self.refusal: UnsupportedError | None = None  # Kept, in case the model catches it.

    @property
    def has_reversed(self) -> bool:
        return self.reversed_decision is not None and len(self.decisions) > self.reversed_decision


class _Local(threading.local):
    trace: Trace | None = None


local = _Local()


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    """With None, ops run as usual."""
    previous, local.trace = local.trace, trace
    try:
        yield
    finally:
        local.trace = previous


def current() -> Trace:
    if local.trace is None:
        raise UnsupportedError("onnx.export: a traced value was used after the export, or in another thread.")
    return local.trace


def refuse(reason: str) -> NoReturn:
    error = UnsupportedError(f"onnx.export: {reason}")
    if local.trace is not None and local.trace.refusal is None:
        local.trace.refusal = error
    raise error


def require_opset(version: int, what: str) -> None:
    if current().opset < version:
        refuse(f"{what} needs an `opset_version` of {version} or more, not {current().opset}.")
