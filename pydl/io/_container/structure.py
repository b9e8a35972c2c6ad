"""Nested containers as JSON plus named arrays, and back. docs/file-formats.md describes the encoding."""

import math
import reprlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, kind_of

MAX_DEPTH = 100
MAX_DIMENSIONS = 32
ARRAY_DTYPES = ("bool", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))

Arrays = dict[str, NDArray[Any]]


class Encoder:
    """`encode` returns the JSON, and leaves here the arrays that it names."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.ties: dict[str, str] = {}  # From a name to the first name of the same memory.
        self._first_names: dict[object, str] = {}
        self._copies: dict[object, NDArray[Any]] = {}

    def _on_host(self, tensor: Tensor) -> NDArray[Any]:
        """Tied tensors on a GPU share one copy, and so stay tied."""
        memory = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if memory not in self._copies:
            self._copies[memory] = tensor.numpy(force=True)
        return self._copies[memory]

    def _store(self, array: NDArray[Any], path: tuple[str, ...]) -> str:
        if array.dtype.name not in ARRAY_DTYPES:
            raise DTypeError(f"save: `{'.'.join(path)}` is an array of {array.dtype}, which cannot be saved.")
        if array.ndim > MAX_DIMENSIONS:
            raise ArgumentError(f"save: `{'.'.join(path)}` has more than {MAX_DIMENSIONS} dimensions.")
        name = ".".join(path).encode(errors="backslashreplace").decode() or "tensor"
        while name in self.arrays or name == "__metadata__":
            name += "'"
        memory = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        if array.size and self._first_names.setdefault(memory, name) != name:
            self.ties[name] = self._first_names[memory]
        self.arrays[name] = array
        return name

    def encode(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        if len(path) > MAX_DEPTH:
            raise ArgumentError(f"save: the object contains itself, or is nested more than {MAX_DEPTH} deep.")
        if isinstance(value, np.bool_ | np.integer | np.floating):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Tensor):
            return {"tensor": self._store(self._on_host(value), path)}
        if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
            return {"array": self._store(np.asarray(value), path)}
        if isinstance(value, list | tuple):
            items = [self.encode(item, (*path, str(index))) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            pairs = [[_checked_key(key, path), self.encode(item, (*path, str(key)))] for key, item in value.items()]
            return {"ordered_dict" if isinstance(value, OrderedDict) else "dict": pairs}
        raise DTypeError(
            f"save: `{'.'.join(path) or 'obj'}` is a {kind_of(value).removeprefix('a ')}. Only tensors, arrays, "
            "numbers, strings, None, and dicts, lists and tuples of them can be saved. "
            "For a model, save its state_dict()."
        )


def _checked_key(key: object, path: tuple[str, ...]) -> str | int:
    if not isinstance(key, str | int | np.integer):
        raise DTypeError(f"save: `{'.'.join(path) or 'obj'}` has the key {key!r}; keys must be strings or integers.")
    return key.item() if isinstance(key, np.integer) else key


def decode(node: Any, arrays: Arrays, as_tensor: Callable[[Any], Tensor] = from_numpy) -> Any:
    """Raises ValueError, TypeError or KeyError if `node` is not something that Encoder wrote."""
    if isinstance(node, list):
        return [decode(item, arrays, as_tensor) for item in node]
    if not isinstance(node, dict):
        return node
    match list(node.items()):
        case [("float", "nan" | "inf" | "-inf" as number)]:
            return float(number)
        case [("tensor", str(name))]:
            return as_tensor(arrays[name])
        case [("array", str(name))]:
            return arrays[name]
        case [("tuple", list(items))]:
            return tuple(decode(items, arrays, as_tensor))
        case [("dict" | "ordered_dict" as kind, list(pairs))] if all(map(_is_pair, pairs)):
            decoded = {key: decode(item, arrays, as_tensor) for key, item in pairs}
            return decoded if kind == "dict" else OrderedDict(decoded)
    raise ValueError(f"{reprlib.repr(node)} encodes no value")


def _is_pair(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)
