"""Keeping the trainer's place in a set while callbacks, controllers or the caller read the same set."""

from typing import Any

import numpy as np

from pydl.utils.data._generators import parts_of

SAMPLES, SHORT = 32, 8


def _order_of(value: Any) -> Any:
    """Enough of a list or an array to show that it was shuffled in place."""
    if isinstance(value, np.ndarray):
        return value.flat[:: value.size // SAMPLES or 1].tobytes()
    return [*map(id, value[:: len(value) // SAMPLES or 1])] if isinstance(value, list) else None


class Bookmark:
    """Made just before a pass. The place is those attributes, of the set and of its samplers, that the pass changes."""

    def __init__(self, batches: object) -> None:
        self._holders = [vars(part) for _, part in parts_of(batches) if hasattr(type(part), "__iter__")]
        self._place: set[tuple[int, str]] = set()
        self._orders: dict[int, tuple[Any, Any, Any]] = {}  # What the pass shuffled in place, its order, and a copy.
        self._marked: list[dict[str, Any]] = []
        self.watch()

    def watch(self) -> None:
        """Before each of the first batches."""
        self._before = [{name: (value, _order_of(value)) for name, value in each.items()} for each in self._holders]

    def learn(self) -> None:
        """After it."""
        for number, (holder, before) in enumerate(zip(self._holders, self._before, strict=True)):
            for name, value in holder.items():
                old, old_order = before.get(name, (self, None))
                if value is not old:
                    self._place.add((number, name))
                # A short list may have been shuffled into the order that it had.
                elif (order := _order_of(value)) and (
                    order != old_order or (type(value) is list and len(value) < SHORT)
                ):
                    self._orders[id(value)] = value, order, value.copy()

    def mark(self) -> None:
        self._marked = [*map(dict, self._holders)]
        if self._orders:
            self._orders = {key: each for key, each in self._orders.items() if _order_of(each[0]) == each[1]}

    def restore(self, is_within_pass: bool) -> None:
        """Undo any reading since the mark. Between passes, only a look that left a cursor away from its start."""
        if not (marked := self._marked):
            return
        moved = [(n, name) for n, name in self._place if self._holders[n].get(name) is not marked[n].get(name)]
        if not is_within_pass:
            moved = [(n, name) for n, name in moved if type(marked[n].get(name)) is int and not marked[n][name]]
        elif (shuffled := [each for each in self._orders.values() if _order_of(each[0]) != each[1]]) or moved:
            for value, _, copy in shuffled:
                value[:] = copy
            # A whole pass by someone else also counts an epoch, which this pass has yet to do.
            moved += [(n, name) for n, each in enumerate(marked) for name in each if type(each[name]) is int]
        for number, name in moved:
            self._holders[number][name] = marked[number].get(name)

    def forget(self) -> None:
        self._marked = []
