"""The graph under construction. A value points to the node that makes it, so what no output needs is never written."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl.onnx._trace import current

BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
SMALL = 64  # The elements of a constant that is cheap to compare and to convert.

_serials = count()


class Node(NamedTuple):
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]


class Value:
    """An input, a constant (which has an `array`) or the result of a `node`."""

    def __init__(self, dtype: Any, shape: Any = None, array: NDArray[Any] | None = None, name: str = "") -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.shape: Any = shape  # Of ints and Symbols. None within a rule that has no need of it.
        self.array, self.name = array, name
        self.node: Node | None = None
        self.serial = next(_serials)
        self.is_replaceable = False  # A weight that whoever runs the graph may supply.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __add__(self, other: Any) -> Value:
        return emit("Add", self, other)

    def __sub__(self, other: Any) -> Value:
        return emit("Sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return emit("Sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return emit("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return emit("Div", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return emit("Div", other, self)

    def __neg__(self) -> Value:
        return emit("Neg", self)

    def __lt__(self, other: Any) -> Value:
        return emit("Less", self, other, dtype=BOOL)

    def __gt__(self, other: Any) -> Value:
        return emit("Greater", self, other, dtype=BOOL)

    def __and__(self, other: Value) -> Value:
        return emit("And", self, other)

    def __or__(self, other: Value) -> Value:
        return emit("Or", self, other)

    def __invert__(self) -> Value:
        return emit("Not", self)

    def equals(self, other: Any) -> Value:
        return emit("Equal", self, other, dtype=BOOL)

    def reshape(self, sizes: Any) -> Value:
        """`sizes` is a sequence or a vector. ONNX reads a 0 as "keep" unless told otherwise, and then forbids -1."""
        if isinstance(sizes, Value):
            return emit("Reshape", self, sizes, allowzero=1)
        is_inferred = any(type(size) is int and size < 0 for size in sizes)
        return emit("Reshape", self, list(sizes), allowzero=int(not is_inferred))

    def unsqueeze(self, *axes: int) -> Value:
        return emit("Unsqueeze", self, list(axes)) if axes else self

    def transpose(self, order: Iterable[int]) -> Value:
        order = list(order)
        return self if order == sorted(order) else emit("Transpose", self, perm=order)

    def take(self, positions: Any, axis: int = 0) -> Value:
        return emit("Gather", self, cast(positions, INT64), axis=axis)

    def sizes(self) -> Value:
        return emit("Shape", self, dtype=INT64)


def constant(data: Any, dtype: Any = None) -> Value:
    with np.errstate(all="ignore"):
        array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype, copy=False)
    value = Value(array.dtype, array.shape, array)
    if array.size <= SMALL:
        value = current().made.setdefault((array.dtype, array.shape, array.tobytes()), value)
    return value


def bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def digest(array: NDArray[Any]) -> tuple[Any, ...]:
    return array.dtype, array.shape, hashlib.sha256(bytes_of(array)).digest()


def cast(operand: Any, dtype: Any) -> Value:
    """A value, a free size, a number or an array, as a value of `dtype`."""
    value = getattr(operand, "value", operand)
    if not isinstance(value, Value):
        return constant(value, dtype)
    if value.dtype == dtype:
        return value
    if value.array is not None and value.array.size <= SMALL and not value.is_replaceable:
        return constant(value.array, dtype)
    result = emit("Cast", value, dtype=dtype, to=np.dtype(dtype))
    result.shape = result.shape or value.shape
    return result


def vector(sizes: Iterable[Any]) -> Value:
    """Ints, free sizes and 0-d values as one int64 vector."""
    items = list(sizes)
    if all(type(item) is int for item in items):
        return constant(items, INT64)
    parts = [
        constant([item], INT64) if type(item) is int else emit("Reshape", cast(item, INT64), [1]) for item in items
    ]
    return emit("Concat", *parts, axis=0)


def emit_several(op: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any) -> list[Value]:
    """A list among the `inputs` becomes an int64 vector, and a number takes the dtype of the last value."""
    like = next((each.dtype for each in reversed(inputs) if isinstance(each, Value)), INT64)
    operands = [
        each if each is None or isinstance(each, Value) else vector(each) if type(each) is list else cast(each, like)
        for each in inputs
    ]
    key, made = (op, *operands, repr(attributes)), current().made
    if key not in made:
        node = Node(op, operands, [Value(dtype) for dtype in dtypes], attributes)
        for output in node.outputs:
            output.node = node
        made[key] = node.outputs
    return list(made[key])


def emit(op: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Value:
    """The result has the dtype of the first value among the `inputs`, unless another is given."""
    if dtype is None:
        dtype = next(each.dtype for each in inputs if isinstance(each, Value))
    return emit_several(op, inputs, [dtype], **attributes)[0]


def roomy(dtype: Any) -> np.dtype[Any]:
    """What to compute in. Runtimes have few kernels for bools and short integers."""
    return np.dtype(dtype) if np.dtype(dtype).kind == "f" else INT64


def choose(condition: Value, chosen: Any, other: Any, dtype: Any = None) -> Value:
    if dtype is None:
        dtype = (chosen if isinstance(chosen, Value) else other).dtype
    options = [cast(cast(each, dtype), roomy(dtype)) for each in (chosen, other)]
    return cast(emit("Where", condition, *options, dtype=roomy(dtype)), dtype)


def reduce(kind: str, x: Value, axes: Iterable[int], keepdim: bool = False) -> Value:
    """`kind` is "Sum", "Max" and so on. Without axes, over all of them."""
    axes = list(axes)
    if not axes or kind == "Sum" or current().opset >= 18:
        return emit(f"Reduce{kind}", x, *([axes] if axes else []), keepdims=int(keepdim))
    return emit(f"Reduce{kind}", x, axes=axes, keepdims=int(keepdim))


def count_to(end: Any) -> Value:
    return emit("Range", 0, cast(end, INT64), 1)


def filled(sizes: Any, number: Any, dtype: Any) -> Value:
    return emit("Expand", cast(number, dtype), sizes if isinstance(sizes, Value) else list(sizes))


def require(condition: Value, words: str) -> None:
    """Make the graph fail, when it is run, unless the 0-d `condition` holds."""
    current().requirements.setdefault(condition, words)


def sources_of(outputs: Iterable[Value]) -> list[Value]:
    """Every value that `outputs` depend on, and themselves, in the order in which they were made."""
    found, pending = set(), list(outputs)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending += [each for each in value.node.inputs if each is not None] if value.node else []
    return sorted(found, key=lambda value: value.serial)
