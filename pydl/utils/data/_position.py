"""Where a DataLoader is. A pass is resumed by putting back all that decided its order, and skipping ahead."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.random import Generator, default_generator
from pydl.errors import ArgumentError
from pydl.utils.data._generators import has_state, parts_of
from pydl.utils.data.sampler import Sampler


@dataclass
class Position:
    """With `streams`, a pass has begun, and `parts` and `streams` are as they were just before it."""

    parts: list[Any]
    streams: dict[str, Any] | None = None
    batches: int = 0  # Handed to the consumer; prefetched ones do not count.
    worker_seed: int | None = None
    lap: int = 0  # Earlier passes with this worker_seed. Only persistent workers keep a seed.
    own: dict[str, Any] | None = None  # The generators and counters of the samplers and the dataset, as they are now.
    orders: dict[str, Any] | None = None  # Of what they shuffle in place, before the pass.
    recorded: dict[str, Any] | None = None  # The pass of a sampler or a stream that may draw as it goes.


def stateful_parts(*owners: object) -> list[Any]:
    """Those of `owners` that can save themselves, and their private generators, each once."""
    found: dict[int, object] = {}
    for owner in owners:
        generator = owner if isinstance(owner, Generator) else getattr(owner, "generator", None)
        if isinstance(generator, Generator) and generator is not default_generator:
            found[id(generator)] = generator
        if has_state(owner):
            found[id(owner)] = owner
    return list(found.values())


def states_of(parts: list[Any]) -> list[Any]:
    return [part.get_state() if isinstance(part, Generator) else deepcopy(part.state_dict()) for part in parts]


def restore(parts: list[Any], states: list[Any]) -> None:
    for part, state in zip(parts, deepcopy(states), strict=True):
        (part.set_state if isinstance(part, Generator) else part.load_state_dict)(state)


def global_state() -> dict[str, Any]:
    own = default_generator.get_state()
    return {"pydl": own, "python": random.getstate(), "numpy": np.random.get_state(legacy=False)}


def _set_global_state(state: dict[str, Any]) -> None:
    twister = state["numpy"]["state"]
    if "pos" in twister and not 0 <= twister["pos"] <= len(twister["key"]) <= 624:  # NumPy would read beyond its words.
        raise ValueError(f"NumPy's generator cannot be at {twister['pos']}")
    default_generator.set_state(state["pydl"])
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])


@contextmanager
def rewound(streams: dict[str, Any]) -> Iterator[None]:
    """Replay earlier draws from the global streams, without moving them for anyone else."""
    present = global_state()
    try:
        _set_global_state(streams)
        yield
    finally:
        _set_global_state(present)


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
    """Of the lists, and the arrays of indices, among the attributes of `owner`, against how they are now.

    A sampler or a stream may shuffle them in place, so that each pass's order is made from the last one's.
    """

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
