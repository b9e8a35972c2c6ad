"""What is nested in tuples, lists and dicts."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np

from pydl._core.tensor.tensor import Tensor

NAMED_TUPLE = "(named tuple)"


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(part)
    else:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def map_leaves(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`value` with `function` applied to each leaf or bound of a slice, and to those in the same places in `others`."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, part, *(other[key] for other in others)) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [map_leaves(function, *matching) for matching in zip(value, *others, strict=True)]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, slice):
        return slice(*map(function, (value.start, value.stop, value.step)))
    return function(value, *others)


def map_tensors(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    return map_leaves(lambda leaf, *more: function(leaf, *more) if isinstance(leaf, Tensor) else leaf, value, *others)


def digest(value: Any) -> str:
    """Of the tensors, arrays, numbers and strings. Checkpoints store it, so it must never change."""
    import hashlib  # Here, since loading OpenSSL would be a tenth of what pydl adds to the import of NumPy.

    checksum = hashlib.sha256()
    for leaf in leaves(value):
        if isinstance(leaf, Tensor):
            leaf = leaf.numpy(force=True)
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
            checksum.update(f"{leaf.dtype}{leaf.shape}".encode())
            checksum.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
        elif isinstance(leaf, str | bytes | int | float | np.generic):
            checksum.update(f"{leaf!s};".encode(errors="backslashreplace"))
    return checksum.hexdigest()[:16]


def merged(saved: Any, then: Any, now: Any) -> Any:
    """`saved`, which grew out of `then`, with whatever the caller has changed between `then` and `now`."""
    if all(isinstance(each, dict) for each in (saved, then, now)):
        return (
            now
            | saved
            | {key: merged(saved[key], then[key], now[key]) for key in saved.keys() & then.keys() & now.keys()}
        )
    if all(isinstance(each, list) and len(each) == len(saved) for each in (saved, then, now)):
        return [*map(merged, saved, then, now)]
    is_same = then == now if isinstance(then, Real) and isinstance(now, Real) else digest(then) == digest(now)
    return saved if is_same else now


def copied(value: Any, copy: Callable[[Tensor], Tensor] = lambda tensor: tensor.detach().to("cpu", copy=True)) -> Any:
    """A copy that training cannot change, on the host."""
    if isinstance(value, Tensor):
        return copy(value)
    if isinstance(value, Mapping):
        return {key: copied(part, copy) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(copied(part, copy) for part in value)
    return deepcopy(value)


def storable(value: Any) -> Any:
    """A file keeps tuples but not their field names, so these become dicts."""
    if hasattr(value, "_fields"):
        return {NAMED_TUPLE: storable(value._asdict())}
    if isinstance(value, Mapping):
        return {key: storable(part) for key, part in value.items()}
    return type(value)(map(storable, value)) if type(value) in (list, tuple) else copied(value)


def from_storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        if NAMED_TUPLE in value:
            return namedtuple("State", value[NAMED_TUPLE])(**from_storable(value[NAMED_TUPLE]))
        return {key: from_storable(part) for key, part in value.items()}
    return type(value)(map(from_storable, value)) if type(value) in (list, tuple) else value
