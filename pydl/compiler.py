"""What scripts tell `torch.compile`. pydl has no compile step, so none of it changes anything."""

from typing import Any

from pydl._hints import compile as compile
from pydl._submodules import submodule

__all__ = [
    "allow_in_graph", "compile", "config", "cudagraph_mark_step_begin", "disable", "is_compiling", "is_exporting",
    "reset",
]  # fmt: skip

config = submodule(__name__, "config", __doc__="Any switch may be set on it, and none changes anything.")


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator, with or without parentheses, that leaves the function as it is."""
    return disable if fn is None else fn


def is_compiling() -> bool:
    """Always False."""
    return False


def reset() -> None:
    """Does nothing: nothing has been compiled."""


allow_in_graph, is_exporting, cudagraph_mark_step_begin = disable, is_compiling, reset
