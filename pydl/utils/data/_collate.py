"""From a list of examples to one batch of tensors."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from pydl._core.ops.creation import as_tensor, from_numpy, tensor
from pydl._core.ops.joining import stack
from pydl._core.tensor.dtypes import float64
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, ShapeError, kind_of


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    if not isinstance(model, MutableMapping):
        return items
    result = copy.copy(model)
    result.update(items)
    return result


def _sequence_like(model: Any, items: list[Any]) -> Any:
    return type(model)(*items) if isinstance(model, tuple) and hasattr(model, "_fields") else items


def _require_alike(what: str, found: list[Any]) -> None:
    if found.count(found[0]) != len(found):
        other = next(position for position, each in enumerate(found) if each != found[0])
        raise ShapeError(
            f"default_collate: the examples must have equal {what}, but example 0 has {found[0]} and example {other} "
            f"has {found[other]}. To pad them, give the DataLoader a `collate_fn`."
        )


def _require_kind(batch: Sequence[Any], kind: Any) -> None:
    for other in set(map(type, batch)):
        if not issubclass(other, kind):
            raise DTypeError(f"default_collate: cannot put {type(batch[0]).__name__} and {other.__name__} in a batch.")


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first dimension, inside any nesting of dicts, tuples and lists.

    Python floats become float64 and integers int64. Strings stay as they are. A plain tuple becomes a list.
    """
    if len(batch) == 0:
        raise ArgumentError("default_collate: `batch` is empty.")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        try:
            return stack(list(batch))
        except ShapeError:
            _require_alike("shapes", [tuple(example.shape) for example in batch])
            raise
    if isinstance(first, np.ndarray | np.generic):
        try:
            return from_numpy(np.array(batch))
        except ValueError:
            _require_alike("shapes", [np.shape(example) for example in batch])
            raise
    if isinstance(first, int | float):
        _require_kind(batch, int | float | np.number | np.bool_ | Tensor)
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        _require_kind(batch, Mapping)
        if any(first.keys() - example.keys() for example in batch):
            _require_alike("keys", [set(example) for example in batch])
        return _mapping_like(first, {key: default_collate([example[key] for example in batch]) for key in first})
    if isinstance(first, Sequence):
        _require_kind(batch, Sequence)
        _require_alike("lengths", list(map(len, batch)))
        return _sequence_like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    raise DTypeError(
        f"default_collate: a batch can hold tensors, arrays, numbers, strings, dicts, tuples and lists, not "
        f"{kind_of(first)}. Change the dataset, or give the DataLoader a `collate_fn`."
    )


def default_convert(data: Any) -> Any:
    """Turn the numeric arrays inside one example into tensors. A loader without batching uses this."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "SUO" else as_tensor(np.asarray(data))
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data
