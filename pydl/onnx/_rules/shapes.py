"""Views, joins, cuts and padding."""

import math
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl.nn import functional as F
from pydl.onnx._dispatch import dtype_of, rule
from pydl.onnx._graph import INT64, Value, cast, count_to, emit, roomy
from pydl.onnx._sizes import are_same, as_size, expanded, is_free, lowest, shaped
from pydl.onnx._trace import refuse


def given_sizes(*nest: Any) -> list[Any]:
    return [as_size(size) for size in leaves(nest) if size is not None]


def axis_of(dim: Any, ndim: int) -> int:
    return int(dim) % max(ndim, 1)


def replaced(sizes: Any, axis: int, *new: Any) -> list[Any]:
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


def require_fixed(op: str, size: Any, what: str) -> int:
    if is_free(size):
        refuse(f"`{op}` cannot be exported when {what} is free, as `{size}` is.")
    return int(size)


@rule("reshape", "view")
def _reshape(out: Any, input: Value, *sizes: Any, **named: Any) -> Value:
    wanted = given_sizes(sizes, named)
    others = [size for size in wanted if not are_same(size, -1)]
    known = [size if lowest(size, 1) >= 0 else None for size in wanted]  # A computed size might be -1 too.
    if len(others) < len(wanted):
        rest = math.prod(input.shape) // math.prod(others)
        known = [rest if are_same(size, -1) else size for size in wanted]
    return shaped(input.reshape(wanted), known)


@rule("flatten")
def _flatten(out: Tensor, input: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    start, end, shape = axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim) + 1, input.shape
    return _reshape(out, input, *shape[:start], math.prod(shape[start:end]), *shape[end:])


@rule("squeeze")
def _squeeze(out: Tensor, input: Value, dim: Any = None) -> Value:
    named = range(input.ndim) if dim is None or not input.ndim else [axis_of(each, input.ndim) for each in leaves(dim)]
    if dim is not None and len(named) == input.ndim - out.ndim == 1 and lowest(input.shape[named[0]], 1) < 1:
        axes = list(named)  # A computed size, as after x[:, -1:]. The node fails if that is ever not 1.
    else:
        axes = [axis for axis in named if require_fixed("squeeze", input.shape[axis], "an axis that it may drop") == 1]
    kept = [size for axis, size in enumerate(input.shape) if axis not in axes]
    return shaped(emit("Squeeze", input, axes), kept) if axes else input


@rule("unsqueeze")
def _unsqueeze(out: Tensor, input: Value, dim: int) -> Value:
    axis = axis_of(dim, input.ndim + 1)
    return shaped(input.unsqueeze(axis), [*input.shape[:axis], 1, *input.shape[axis:]])


@rule("permute")
def permuted(out: Any, input: Value, *order: Any, dims: Any = None) -> Value:
    axes = [axis_of(dim, input.ndim) for dim in given_sizes(order, dims)]
    return shaped(input.transpose(axes), [input.shape[axis] for axis in axes])


@rule("transpose", "t")
def _transpose(out: Tensor, input: Value, dim0: int = 0, dim1: int = -1) -> Value:
    first, second = axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)
    return permuted(out, input, [{first: second, second: first}.get(axis, axis) for axis in range(input.ndim)])


@rule("expand")
def _expand(out: Tensor, input: Value, *sizes: Any, size: Any = None) -> Value:
    wanted = given_sizes(sizes, size)
    kept = (1,) * (len(wanted) - input.ndim) + tuple(input.shape)
    return expanded(input, [old if are_same(new, -1) else new for old, new in zip(kept, wanted, strict=True)])


@rule("unfold")
def _unfold(out: Tensor, input: Value, dimension: int, size: Any, step: Any) -> Value:
    axis, size, step = axis_of(dimension, input.ndim), as_size(size), as_size(step)
    count = (input.shape[axis] - size) // step + 1
    windows = input.take((count_to(count) * step).unsqueeze(1) + count_to(size), axis)
    order = [*replaced(range(input.ndim + 1), axis + 1), axis + 1]
    return shaped(windows.transpose(order), [*replaced(input.shape, axis, count), size])


def _agreed(parts: list[Value]) -> list[Any]:
    """The shape of tensors that must have the same, with as few free sizes as any of them."""
    return [min(sizes, key=is_free) for sizes in zip(*[part.shape for part in parts], strict=True)]


@rule("cat")
def _cat(out: Tensor, tensors: Any, dim: int = 0) -> Value:
    parts, axis = [part for part in tensors if part.ndim == out.ndim], axis_of(dim, out.ndim)
    joined = emit("Concat", *[cast(part, dtype_of(out)) for part in parts], axis=axis)
    return shaped(joined, replaced(_agreed(parts), axis, sum(part.shape[axis] for part in parts)))


@rule("split")
def _split(out: Any, tensor: Value, split_size_or_sections: Any, dim: int = 0) -> list[Value]:
    axis, sizes = axis_of(dim, tensor.ndim), given_sizes(split_size_or_sections)
    if not isinstance(split_size_or_sections, list | tuple):
        require_fixed("split", tensor.shape[axis], "the axis that it cuts")
        require_fixed("split", sizes[0], "the size of the pieces")
        sizes = [piece.shape[axis] for piece in out]
    start, parts = 0, []
    for size in sizes:
        parts.append(shaped(emit("Slice", tensor, [start], [start + size], [axis]), replaced(tensor.shape, axis, size)))
        start += size
    return parts


@rule("chunk")
def _chunk(out: Any, input: Value, chunks: Any, dim: int = 0) -> list[Value]:
    count, size = require_fixed("chunk", chunks, "`chunks`"), input.shape[axis_of(dim, input.ndim)]
    if is_free(size) and are_same(size // count * count, size):
        return _split(out, input, [size // count] * count, dim)
    require_fixed("chunk", size, "the axis that it cuts")
    return _split(out, input, [piece.shape[dim] for piece in out], dim)


@rule("unbind")
def _unbind(out: Any, input: Value, dim: int = 0) -> list[Value]:
    axis = axis_of(dim, input.ndim)
    count = require_fixed("unbind", input.shape[axis], "the axis that it, or a loop, runs along")
    return [shaped(input.take(at, axis), replaced(input.shape, axis)) for at in range(count)]


@rule(F.pad)
def _pad(out: Tensor, input: Value, pad: Any, mode: str = "constant", value: Any = None) -> Value:
    amounts = given_sizes(pad)
    amounts += [0] * (2 * input.ndim - len(amounts))
    befores, afters = amounts[-2::-2], amounts[::-2]
    shape = [size + before + after for size, before, after in zip(input.shape, befores, afters, strict=True)]
    if mode == "constant":
        filler = cast(cast(0 if value is None else value, input.dtype), roomy(input.dtype))
        return shaped(cast(emit("Pad", cast(input, filler.dtype), befores + afters, filler), input.dtype), shape)
    result = input
    for axis, (size, before, after) in enumerate(zip(input.shape, befores, afters, strict=True)):
        if are_same(before, 0) and are_same(after, 0):
            continue
        places, last = count_to(shape[axis]) - before, cast(size - 1, INT64)
        if mode == "replicate":
            places = emit("Min", emit("Max", places, 0), last)
        elif mode == "reflect":
            places = last - emit("Abs", last - emit("Abs", places))
        elif lowest(before) >= 0 and lowest(after) >= 0:
            places = emit("Mod", places, size)
        else:
            refuse("circular `pad` by a negative amount has no ONNX form.")
        result = result.take(places, axis)
    return shaped(result, shape)
