"""Tuples, lists and dicts of tensors."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """`nest`, with `function` applied to all that is not a container."""
    if isinstance(nest, tuple | list):
        items = [mapped(function, item) for item in nest]
        return nest._make(items) if hasattr(nest, "_make") else items if isinstance(nest, list) else tuple(items)
    if type(nest) in (dict, OrderedDict):
        return type(nest)((key, mapped(function, item)) for key, item in nest.items())
    if isinstance(nest, slice):
        return slice(*map(function, (nest.start, nest.stop, nest.step)))
    return function(nest)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, nest)
    return found
