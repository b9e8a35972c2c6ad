"""The lists that a sampler or a stream shuffles in place, so that each pass's order is made from the last one's."""

from collections.abc import Sequence
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl.errors import ArgumentError
from pydl.utils.data._generators import parts_of
from pydl.utils.data.sampler import Sampler


def order_of(items: Sequence[Any], given: Sequence[Any]) -> list[int] | None:
    """Where each of `items` is in `given`. None unless they are the same objects in another order."""
    if len(items) != len(given) or all(map(is_, given, items)):
        return None
    places = {id(item): place for place, item in enumerate(given)}
    order = [places.get(id(item), -1) for item in items]
    return None if -1 in order else order


def _is_indices(value: object) -> bool:
    return type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "iu"


class Orders:
    """Of the lists, and the arrays of indices, among the attributes of `owner`, against how they are now."""

    def __init__(self, owner: object) -> None:
        parts = {id(part): (path, part) for path, part in parts_of(owner) if hasattr(type(part), "__iter__")}
        self._given = {
            f"{path}.{name}": (part, name, value.copy())
            for path, part in parts.values()
            for name, value in vars(part).items()
            if type(part).__module__ != Sampler.__module__ and (type(value) is list or _is_indices(value))
        }

    def state_dict(self) -> dict[str, NDArray[Any]]:
        orders = {}
        for key, (part, name, given) in self._given.items():
            value = vars(part).get(name)
            if type(value) is type(given) is list and (order := order_of(value, given)):
                orders[key] = np.array(order)
            elif _is_indices(value) and _is_indices(given) and value.shape == given.shape and (value != given).any():
                orders[key] = value.copy()
        return orders

    def load_state_dict(self, orders: dict[str, NDArray[Any]]) -> None:
        try:
            for key in {*orders, *self.state_dict()} & self._given.keys():
                (part, name, given), order = self._given[key], orders.get(key)
                is_list = type(given) is list and order is not None
                vars(part)[name][:] = [given[place] for place in orders[key]] if is_list else orders.get(key, given)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"DataLoader: the saved order of a sampler or a stream does not fit ({error!r})."
            ) from None
