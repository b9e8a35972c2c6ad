"""Growing a tensor at its edges, and spreading ids over a new dimension."""

from collections.abc import Sequence

from pydl._core.dispatch.op import public_op
from pydl._core.ops.creation import zeros
from pydl._core.ops.joining import cat
from pydl._core.tensor.dtypes import bool_
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_integer, checked_number, checked_sizes, checked_tensor
from pydl._ops.views import along
from pydl.errors import ArgumentError, DTypeError, IndexRangeError, ShapeError

__all__ = ["one_hot", "pad"]


def _edge(mode: str, input: Tensor, axis: int, count: int, is_first: bool) -> Tensor:
    """The `count` slices that go before `input`, or after it."""
    size = input.size(axis)
    if mode == "circular":
        return input[along(axis, slice(size - count, size) if is_first else slice(0, count))]
    if mode == "reflect":
        return input[along(axis, slice(1, count + 1) if is_first else slice(size - 1 - count, size - 1))].flip(axis)
    end = input[along(axis, slice(0, 1) if is_first else slice(size - 1, size))]
    return end.expand([count if each == axis else -1 for each in range(input.ndim)])


def _extended(mode: str, input: Tensor, axis: int, before: int, after: int) -> Tensor:
    size, most = input.size(axis), max(before, after)
    if size == 0 or most > {"reflect": size - 1, "circular": size}.get(mode, most):
        raise ShapeError(f"pad: a dimension of size {size} is too small for {mode} padding of ({before}, {after}).")
    kept = input if min(before, after) >= 0 else input[along(axis, slice(max(-before, 0), size + min(after, 0)))]
    source = kept if mode == "circular" else input  # What is cut off one end does not come round to the other.
    if mode == "circular" and most > kept.size(axis):
        raise ShapeError(f"pad: too little of a dimension of size {size} is left to wrap by ({before}, {after}).")
    first = [_edge(mode, source, axis, before, True)] if before > 0 else []
    last = [_edge(mode, source, axis, after, False)] if after > 0 else []
    return cat([*first, kept, *last], axis)


@public_op
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add (before, after) elements to the last dimension, then to the one before it, and so on. Negative ones cut.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    value = None if value is None else checked_number("pad", "value", value)
    shape, amounts = list(checked_tensor("pad", "input", input).shape), checked_sizes("pad", (pad,))
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise ShapeError(
            f"pad: `pad` must hold pairs, at most one for each dimension of {tuple(shape)}, not {amounts}."
        )
    if mode not in ("constant", "reflect", "replicate", "circular") or (value and mode != "constant"):
        raise ArgumentError(
            f"pad: {mode!r} with value={value} is not 'constant', 'reflect', 'replicate' or 'circular'."
        )
    place = [slice(None)] * input.ndim
    for axis, before, after in zip(reversed(range(input.ndim)), amounts[::2], amounts[1::2], strict=False):
        size = shape[axis]
        if size + min(before, 0) + min(after, 0) < 0:
            raise ShapeError(f"pad: ({before}, {after}) cuts more than a dimension of size {size} has.")
        shape[axis] += before + after
        if mode == "constant":
            if min(before, after) < 0:
                input = input[along(axis, slice(max(-before, 0), size + min(after, 0)))]
            place[axis] = slice(max(before, 0), shape[axis] - max(after, 0))
        else:
            input = _extended(mode, input, axis, before, after)
    if mode != "constant":
        return input
    result = input.new_full(shape, value or 0)
    result[tuple(place)] = input
    return result


@public_op
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64 rows (..., num_classes) with a 1 at each id. By default there are just enough classes."""
    num_classes = checked_integer("one_hot", "num_classes", num_classes)
    if checked_tensor("one_hot", "tensor", tensor).is_floating_point() or tensor.dtype is bool_:
        raise DTypeError(f"one_hot: `tensor` must hold integers, not {tensor.dtype}. Use .long().")
    if num_classes == -1 and tensor.numel() == 0:
        raise ArgumentError("one_hot: an empty tensor needs `num_classes`.")
    num_classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    if ((tensor < 0) | (tensor.long() >= num_classes)).any():
        raise IndexRangeError(f"one_hot: the ids must be from 0 to {num_classes - 1}.")
    ids = tensor.long().unsqueeze(-1)
    return zeros((*tensor.shape, num_classes), dtype=ids.dtype, device=ids.device).scatter(-1, ids, 1)
