"""A pass that can be made again, although it draws from generators that others draw from between its items."""

import _random
import ctypes
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pydl._journal import Journal, unpacked
from pydl._nested import digest
from pydl.errors import ArgumentError
from pydl.utils.data._generators import TWISTER_WORDS, Generators, state_of

HEAD = object.__basicsize__
PYTHON_BYTES = _random.Random.__basicsize__ - HEAD  # All of them are plain numbers.


def _python_state(memory: bytes) -> Any:
    twin = random.Random(0)
    ctypes.memmove(id(twin) + HEAD, memory, PYTHON_BYTES)
    return state_of(twin)


def _numpy_state(memory: bytes) -> Any:
    words = np.frombuffer(memory, np.uint32)
    return [words[:-1], int(words[-1]), 0, 0.0]


def _glance_at(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """A function whose result changes with each draw, and one from that result to the generator's state.

    Asking a Mersenne Twister for its state takes 10 to 40 us, far more than a small item, so its memory is read.
    """
    if isinstance(generator, random.Random):
        return partial(ctypes.string_at, id(generator) + HEAD, PYTHON_BYTES), _python_state
    if isinstance(generator, np.random.RandomState):
        twister = generator._bit_generator  # Named by the function, which so keeps its memory alive.
        return lambda: ctypes.string_at(twister.ctypes.state_address, 4 * (TWISTER_WORDS + 1)), _numpy_state

    def glance() -> Any:
        words, *rest = state_of(generator)
        return words.tobytes(), *rest

    return glance, lambda seen: [np.frombuffer(seen[0], np.uint8), *seen[1:]]


class Recording(Iterator[Any]):
    """Iterates over `begin()`, and notes a generator's state wherever the pass finds it elsewhere than it left it.

    Given the `state_dict` of an earlier recording, it first sets those states, and so yields the same items. Items 1,
    2, 4, 8 and so on are compared with that recording's, and `is_exact` says whether they agreed.
    """

    def __init__(self, begin: Callable[[], Iterator[Any]], generators: Generators, saved: Any = None) -> None:
        try:
            self._script = dict(unpacked(saved["draws"])) if saved else {}
            self._expected = list(saved["digests"]) if saved else []
        except (LookupError, TypeError, ValueError) as error:
            raise ArgumentError(f"The saved draws of a pass are wrong: {error!r}.") from None
        self._generators, self._count, self._draws = generators, 0, Journal()
        self.digests: list[str] = []
        generators.refresh()
        self._held = dict(generators.by_name)  # Their memory is read, so they must stay alive.
        self._glances, self._decoders = zip(*map(_glance_at, self._held.values()), strict=True)
        self._left: list[Any] = [None] * len(self._held)
        self._is_disturbed = False
        self._items = self._watched(begin)

    def _watched(self, call: Callable[[], Any]) -> Any:
        if self._count in self._script:
            self._generators.set(self._script[self._count])
        noted = {} if self._count else self._generators.counters()
        before = [glance() for glance in self._glances]
        result = call()
        after = [glance() for glance in self._glances]
        for number, name in enumerate(self._held) if after != before else ():
            if after[number] != before[number]:
                if before[number] != self._left[number]:
                    self._is_disturbed |= self._left[number] is not None
                    noted[name] = self._decoders[number](before[number])
                self._left[number] = after[number]
        if noted:
            self._draws.extend([(self._count, noted)])
        self._count += 1
        return result

    def __next__(self) -> Any:
        item = self._watched(self._items.__next__)
        if self._count - 1 == 1 << len(self.digests):
            self.digests.append(digest(item))
        return item

    def left_alone(self) -> dict[str, Any]:
        """The states in which it has left the generators that it drew from, unless somebody else drew in between."""
        parts = zip(self._held, self._decoders, self._left, strict=True)
        return {} if self._is_disturbed else {name: decode(left) for name, decode, left in parts if left is not None}

    def go_live(self) -> None:
        """The replay is over: from here the generators are left as they are."""
        self._script = {}

    @property
    def is_exact(self) -> bool:
        return all(found == expected for found, expected in zip(self.digests, self._expected, strict=False))

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self._draws.packed(), "digests": self.digests[:]}
