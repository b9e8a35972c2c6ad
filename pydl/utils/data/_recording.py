"""A pass that can be made again, although it draws from generators that others draw from between its items."""

from collections.abc import Callable, Iterator
from typing import Any

from pydl._journal import Journal, unpacked
from pydl._nested import digest
from pydl.errors import ArgumentError
from pydl.utils.data._generators import Generators, States, changes


class Recording:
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
        self._left: States = {}
        self.digests: list[str] = []
        generators.refresh()
        self._items = self._watched(begin)

    def _watched(self, call: Callable[[], Any]) -> Any:
        generators = self._generators
        if self._count in self._script:
            generators.set(self._script[self._count])
        before, noted = generators.states(), {} if self._count else generators.counters()
        result = call()
        drawn = changes(before, generators.states())
        if noted := noted | changes(self._left, {name: before[name] for name in drawn}):
            self._draws.extend([(self._count, noted)])
        self._left |= drawn
        self._count += 1
        return result

    def __iter__(self) -> "Recording":
        return self

    def __next__(self) -> Any:
        item = self._watched(self._items.__next__)
        if self._count - 1 == 1 << len(self.digests):
            self.digests.append(digest(item))
        return item

    def go_live(self) -> None:
        """The replay is over: from here the generators are left as they are."""
        self._script = {}

    @property
    def is_exact(self) -> bool:
        return all(found == expected for found, expected in zip(self.digests, self._expected, strict=False))

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self._draws.packed(), "digests": self.digests[:]}
