"""Changing, copying and storing the tensors that are nested in tuples, lists and dicts."""

import mmap
from collections import namedtuple
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor import Tensor

NAMED_TUPLE = "(named tuple)"
LARGEST_CACHED_COPY = 4 << 20  # Bytes.


def map_tensors(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`value` with `function` applied to each tensor, and to those in the same places in `others`."""
    if isinstance(value, Tensor):
        return function(value, *others)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, part, *(other[key] for other in others)) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [map_tensors(function, *matching) for matching in zip(value, *others, strict=True)]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return value


def _host_copy(tensor: Tensor) -> Tensor:
    """A large one gets pages of its own. The buffer cache would hold them, idle, from one checkpoint to the next."""
    if tensor.device.type != "cpu" or (array := tensor.numpy()).nbytes <= LARGEST_CACHED_COPY:
        return tensor.to("cpu", copy=True)
    try:
        pages = mmap.mmap(-1, array.nbytes, mmap.MAP_PRIVATE)
    except OSError:  # The allocator frees its cache, or else says how much was needed.
        return tensor.clone()
    with suppress(AttributeError, OSError):  # Not every system has huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return from_numpy(np.ndarray(array.shape, array.dtype, pages)).copy_(tensor)


def copied(value: Any) -> Any:
    """A copy that training cannot change, on the host."""
    if isinstance(value, Tensor):
        return _host_copy(value.detach())
    if isinstance(value, Mapping):
        return {key: copied(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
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
