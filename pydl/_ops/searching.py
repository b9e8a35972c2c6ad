"""Extremes and ranks, with the positions that they came from."""

from typing import NamedTuple, overload

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.ops.gathering import gather
from pydl._core.ops.searching import argsort, leading_positions, searchsorted
from pydl._core.tensor.tensor import Tensor, attach, method
from pydl._ops.arguments import checked_dim, checked_integer, checked_ndim, checked_tensor
from pydl._ops.pointwise import maximum, minimum
from pydl.errors import IndexRangeError

__all__ = ["bucketize", "kthvalue", "max", "median", "min", "sort", "topk"]


class Picked(NamedTuple):
    """Elements, and where they are along a dimension."""

    values: Tensor
    indices: Tensor


def _picked(input: Tensor, dim: int, positions: Tensor, keepdim: bool = True) -> Picked:
    values = gather(input, dim, positions)
    return Picked(values, positions) if keepdim else Picked(values.squeeze(dim), positions.squeeze(dim))


@overload
def max(input: Tensor, dim: Tensor | None = None, keepdim: bool = False) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
@public_op(aliases={"other": "dim"})
def max(input: Tensor, dim: Tensor | int | None = None, keepdim: bool = False) -> Tensor | Picked:
    """The largest element; or those along `dim`, and their first positions; or with a second tensor, `maximum`."""
    if isinstance(dim, Tensor):
        return maximum(input, dim)
    checked_tensor("max", "input", input)
    return input.amax() if dim is None else _picked(input, dim, input.argmax(dim, True), keepdim)


@overload
def min(input: Tensor, dim: Tensor | None = None, keepdim: bool = False) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
@public_op(aliases={"other": "dim"})
def min(input: Tensor, dim: Tensor | int | None = None, keepdim: bool = False) -> Tensor | Picked:
    """The smallest element; or those along `dim`, and their first positions; or with a second tensor, `minimum`."""
    if isinstance(dim, Tensor):
        return minimum(input, dim)
    checked_tensor("min", "input", input)
    return input.amin() if dim is None else _picked(input, dim, input.argmin(dim, True), keepdim)


attach("max", max)
attach("min", min)


@method
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Picked:
    """The values in order along `dim`, and their old positions. The sort is always stable; NaN counts as largest."""
    return _picked(input, dim, argsort(input, dim, descending))


@method
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    """The `k` largest or smallest elements along `dim`, always the most extreme first."""
    return _picked(input, dim, leading_positions("topk", input, k, dim, largest))


def _position_of_rank(op: str, input: Tensor, k: int, dim: int) -> Tensor:
    size = (checked_tensor(op, "input", input).shape or (1,))[checked_dim(op, dim, input.ndim)]
    if not 1 <= k <= size:
        raise IndexRangeError(f"{op}: a dimension of size {size} has no element of rank {k}.")
    order = argsort(input, dim)
    return order.narrow(dim, k - 1, 1) if input.ndim else order


@method
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    """The `k`-th smallest element along `dim`, counting from 1."""
    k = checked_integer("kthvalue", "k", k)
    return _picked(input, dim, _position_of_rank("kthvalue", input, k, dim), keepdim)


@overload
def median(input: Tensor, dim: None = None, keepdim: bool = False) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
@method
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Picked:
    """The middle element, or the lower of the two. It is NaN if any is."""
    checked_tensor("median", "input", input)
    if dim is None:  # Equal elements share the gradient.
        elements = input.reshape(-1)
        return elements[(elements == median(elements.detach(), 0).values) | elements.isnan()].amax()
    size = (input.shape or (1,))[checked_dim("median", dim, input.ndim)]
    middle, is_nan = _position_of_rank("median", input, (size + 1) // 2, dim), input.isnan()
    return _picked(input, dim, where(is_nan.any(dim, True), is_nan.argmax(dim, True), middle), keepdim)


@public_op
def bucketize(input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """How many of the ascending `boundaries` are below each value, or with `right` not above it."""
    return searchsorted(checked_ndim("bucketize", "boundaries", boundaries, 1), input, out_int32=out_int32, right=right)
