"""Putting Ctrl-C and SIGTERM off until a checkpoint has been written."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

REASONS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated"}


@contextmanager
def deferred_signals(stop: Callable[[str], None]) -> Iterator[list[signal.Signals]]:
    """The first signal calls `stop`, and ends the program after the block. A second acts at once.

    One that the program handles itself is left alone.
    """
    previous: dict[signal.Signals, Any] = {}
    received: list[signal.Signals] = []
    owner = os.getpid()

    def restore() -> None:
        for number, handler in previous.items():
            if signal.getsignal(number) is handle:
                with suppress(ValueError):  # An abandoned generator can be closed by any thread.
                    signal.signal(number, handler)

    def handle(number: int, frame: object) -> None:
        restore()
        if os.getpid() != owner:  # A fork has inherited this handler.
            return signal.raise_signal(number)
        received.append(signal.Signals(number))
        stop(REASONS[received[0]])

    if threading.current_thread() is threading.main_thread():
        for number in REASONS:
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                previous[number] = signal.signal(number, handle)
    try:
        yield received
    finally:
        restore()
        if received and isinstance(sys.exc_info()[1], GeneratorExit):  # Python would ignore an exception from there.
            signal.raise_signal(received[0])
        elif received:
            raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
