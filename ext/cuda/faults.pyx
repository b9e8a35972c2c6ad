"""Ids that kernels found to be out of range. A kernel notes the first in a record, and replaces them by harmless ones.

Reading the record waits for the GPU. It is read at once, unless the thread has put that off to the end of a block.
"""
from contextlib import contextmanager
from threading import local

from pydl._core.cuda.memory import to_host, zeros
from pydl.errors import IndexRangeError


class State(local):
    deferred = None  # The record of the enclosing block.
    messages = ()  # For each of its checks, the error, with {} for the id.


state = State()


def check(launch, message):
    """Call launch(record, number of the check). Returns the stray id, or None if none is known yet."""
    if state.deferred is None:
        record = zeros((2,), "int64")
        launch(record, 1)
        failed, stray = to_host(record).tolist()
        return stray if failed else None
    state.messages.append(message)
    launch(state.deferred, len(state.messages))
    return None


@contextmanager
def deferred():
    if state.deferred is not None:
        yield
        return
    record, messages = state.deferred, state.messages = zeros((2,), "int64"), []
    try:
        yield
    finally:
        state.deferred = None
    failed, stray = to_host(record).tolist() if messages else (0, 0)
    if failed:
        raise IndexRangeError(messages[failed - 1].format(stray))
