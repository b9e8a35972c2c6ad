"""A list that only grows, kept in the form in which it is saved, so that saving it often costs no encoding."""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl.errors import FileFormatError

Packed = NDArray[np.uint8]
RECENT_ROWS = 20


class Journal:
    """Lines of JSON in one zlib stream. A random generator's state, next to the one before, then takes a few bytes."""

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self._bytes, self._count = bytearray(), 0
        self._compressor: Any = None  # It takes a quarter of a megabyte, and most journals stay empty.
        self.extend(entries)

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (unpacked(self.packed()),)

    def extend(self, entries: Iterable[Any]) -> None:
        """Arrays, tensors and tuples come back as lists."""
        for entry in entries:
            self._compressor = self._compressor or zlib.compressobj(3)
            line = json.dumps(entry, separators=(",", ":"), default=lambda each: each.tolist()) + "\n"
            self._bytes += self._compressor.compress(line.encode()) + self._compressor.flush(zlib.Z_SYNC_FLUSH)
            self._count += 1

    def packed(self) -> Packed:
        return np.frombuffer(bytes(self._bytes), np.uint8)


def unpacked(packed: Packed) -> list[Any]:
    try:
        return [json.loads(line) for line in zlib.decompressobj().decompress(packed.tobytes()).splitlines()]
    except (AttributeError, RecursionError, ValueError, zlib.error) as error:
        raise FileFormatError(f"A saved list is damaged: {error}.") from None


class Rows:
    """Saves a list of rows that only grows: the newest, which may still change, as they are, and the rest packed."""

    def __init__(self) -> None:
        self._rows: list[Any] = []
        self._earlier = Journal()

    def state_dict(self, rows: list[Any]) -> dict[str, Any]:
        if rows is not self._rows or len(rows) < len(self._earlier):
            self._rows, self._earlier = rows, Journal()
        self._earlier.extend(rows[len(self._earlier) : -RECENT_ROWS])
        return {"history": [*map(dict, rows[len(self._earlier) :])], "earlier_history": self._earlier.packed()}

    @staticmethod
    def from_state_dict(state: Mapping[str, Any]) -> list[Any]:
        return [*(unpacked(state["earlier_history"]) if "earlier_history" in state else ()), *state["history"]]
