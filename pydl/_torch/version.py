"""`torch.__version__`: that of the PyTorch whose interface pydl follows, since scripts choose their calls by it."""

import operator
import re
from collections.abc import Callable
from typing import Any


def _release(version: object) -> tuple[int, ...] | None:
    """(2, 9) for "2.9.0+cpu", for (2, 9, 0), and for the `Version` of the packaging library."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    if not (found := re.match(r"v?(\d+(?:\.\d+)*)", text)):
        return None
    return tuple(map(int, re.sub(r"(\.0+)+$", "", found[1]).split(".")))


def _by_release(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        return compare(str(self), other) if _release(other) is None else compare(_release(self), _release(other))

    return method


class Version(str):
    """A string that compares by its numbers, so that it is above "2.9" and (2, 9)."""

    __lt__, __le__, __gt__, __ge__ = map(_by_release, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_by_release, (operator.eq, operator.ne))
    __hash__ = str.__hash__


VERSION = Version("2.13.0+pydl")  # Also in path/torch.dist-info/METADATA, for importlib.metadata.
