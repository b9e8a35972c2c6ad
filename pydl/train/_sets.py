"""The three sets of a run."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydl.errors import DTypeError, TrainingError
from pydl.utils.data import Dataset, IterableDataset

logger = logging.getLogger("pydl")

Batches = Iterable[Any]


@dataclass
class _Offered:
    """A set whose method returns a new iterator each time."""

    _method: Callable[[], Batches]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._method())


def is_same_set(one: object, other: object) -> bool:
    return one is other or (isinstance(one, _Offered) and one == other)


def three_sets(train_set: Any, valid_set: Batches | None, test_set: Batches | None) -> dict[str, Any]:
    sets = {"train": train_set, "valid": valid_set, "test": test_set}
    for name in sets if hasattr(train_set, "train_set") else ():
        if name == "train" or sets[name] is None:
            offered = getattr(train_set, f"{name}_set", None)
            sets[name] = offered() if callable(offered) else offered
            if callable(offered) and isinstance(sets[name], Iterator):
                sets[name] = _Offered(offered)
    for name, batches in sets.items():
        is_iterable = hasattr(batches, "__iter__") or hasattr(batches, "__getitem__")
        if not is_iterable and (batches is not None or name == "train"):
            raise DTypeError(f"Trainer: `{name}_set` must be an iterable of batches, not {type(batches).__name__}.")
        if isinstance(batches, Dataset) and not isinstance(batches, IterableDataset):
            notice = "Trainer: `%s_set` is a %s, so each item is taken for a batch. If not meant, pass a DataLoader."
            logger.warning(notice, name, type(batches).__name__)
    return {name: batches for name, batches in sets.items() if batches is not None}


def no_examples(title: str, batches: object) -> TrainingError:
    advice = " It must be re-iterable, like a list, not an iterator." if isinstance(batches, Iterator) else ""
    return TrainingError(f"Trainer: the set for {title} gave no examples.{advice}")
