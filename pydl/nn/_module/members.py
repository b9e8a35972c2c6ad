"""The tables in which a Module keeps its parameters, buffers and submodules."""

from __future__ import annotations

import weakref
from collections.abc import MutableMapping
from typing import Any, TypeVar

_Member = TypeVar("_Member")


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members(dict[str, _Member]):
    """A dict whose entries are also plain attributes of its owner, so that reading `self.weight` costs nothing extra.

    The owner is held weakly: a model's memory is freed as soon as it is dropped.
    """

    __slots__ = ("_owner",)

    def __init__(self, owner: object) -> None:
        self._owner = weakref.ref(owner)

    def _attributes(self) -> dict[str, Any]:
        return getattr(self._owner(), "__dict__", {})

    def __setitem__(self, name: str, member: _Member) -> None:
        super().__setitem__(name, member)
        self._attributes()[name] = member

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._attributes().pop(name, None)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._attributes().pop(name, None)
        return super().pop(name, *default)

    def popitem(self, last: bool = True) -> tuple[str, _Member]:
        if not self:
            raise KeyError("There are no members.")
        name = next(reversed(self) if last else iter(self))
        return name, self.pop(name)

    # Unlike dict's own, these go through the methods above.
    clear, setdefault, update = MutableMapping.clear, MutableMapping.setdefault, MutableMapping.update

    def __ior__(self, other: Any) -> Members[_Member]:  # type: ignore[override,misc]
        self.update(other)
        return self

    def __copy__(self) -> dict[str, _Member]:
        return dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        owner = self._owner()
        return (dict, (dict(self),)) if owner is None else (Members, (owner,), None, None, iter(self.items()))
