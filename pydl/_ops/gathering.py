"""Reading and writing by positions and masks. Unless it is in place, a write returns a changed copy."""

from collections.abc import Sequence

from pydl._core.dispatch.op import helper
from pydl._core.ops.creation import arange, full
from pydl._core.ops.gathering import checked_vector, gather, scattered_positions, with_elements
from pydl._core.tensor.dtypes import bool_, int64, uint8
from pydl._core.tensor.tensor import Tensor, method
from pydl._ops.arguments import checked_dim, checked_number, checked_tensor
from pydl._ops.views import along, broadcast_shapes, broadcast_tensors
from pydl.errors import DTypeError, IndexRangeError, ShapeError

__all__ = [
    "index_add", "index_copy", "index_fill", "index_put", "index_select", "masked_scatter", "masked_select", "scatter",
    "scatter_add", "take", "take_along_dim",
]  # fmt: skip


@method
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    axis, positions = checked_vector("index_select", input, dim, index)
    return input[along(axis, positions)] if input.ndim else input.reshape(1)[positions].reshape(())


@method
def take(input: Tensor, index: Tensor) -> Tensor:
    """Elements of the flattened `input`."""
    if checked_tensor("take", "index", index).dtype is bool_:
        raise DTypeError("take: `index` must hold integers, not bools.")
    return checked_tensor("take", "input", input).reshape(-1)[index.reshape(-1)].reshape(index.shape)


@method
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like `gather`, but the other dimensions broadcast, and a negative index counts from the end."""
    checked_tensor("take_along_dim", "indices", indices)
    if dim is None:
        return take(input, indices).reshape(-1)
    axis = checked_dim("take_along_dim", dim, checked_tensor("take_along_dim", "input", input).ndim)
    if indices.ndim != input.ndim or not input.ndim:
        raise ShapeError(f"take_along_dim: `indices` has {indices.ndim} dimensions, but `input` has {input.ndim}.")
    if indices.dtype is int64:
        indices = indices + (indices < 0) * input.shape[axis]
    others = broadcast_shapes(*[(*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (input, indices)])
    shape = (*others[:axis], -1, *others[axis + 1 :])
    return gather(input.expand(shape), axis, indices.expand(shape))


def _checked_mask(op: str, mask: Tensor) -> Tensor:
    if checked_tensor(op, "mask", mask).dtype not in (bool_, uint8):
        raise DTypeError(f"{op}: `mask` must be a bool tensor, not {mask.dtype}.")
    return mask.bool() if mask.dtype is uint8 else mask


@method
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds, row by row. The two broadcast together."""
    values, chosen = broadcast_tensors(input, _checked_mask("masked_select", mask))
    return values.reshape(-1)[chosen.reshape(-1)]


@method
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The first elements of `source`, in order, where `mask` holds."""
    values, chosen = broadcast_tensors(input, _checked_mask("masked_scatter", mask))
    positions = chosen.reshape(-1).nonzero().reshape(-1)
    if checked_tensor("masked_scatter", "source", source).numel() < len(positions):
        raise ShapeError(f"masked_scatter: `mask` picks {len(positions)} elements, but `source` has {source.numel()}.")
    return with_elements("masked_scatter", values, positions, source.reshape(-1)[: len(positions)], False)


def covered_elements(op: str, src: Tensor, index: Tensor) -> Tensor:
    """As a vector, those that `index` has a position for."""
    wanted, given = index.shape or (1,), src.shape or (1,)
    if len(wanted) != len(given) or any(want > have for want, have in zip(wanted, given, strict=True)):
        raise ShapeError(f"{op}: `src` of shape {tuple(src.shape)} does not cover `index` of {tuple(index.shape)}.")
    return src.reshape(given)[tuple(map(slice, wanted))].reshape(-1)


def _sends_whole_rows(op: str, input: Tensor, dim: int, index: Tensor, src: Tensor) -> bool:
    """As a graph network's messages do: `index` is a vector, expanded to the width of the floats."""
    shape = checked_tensor(op, "index", index).shape
    if len(shape) < 2 or 0 in shape or any(index.stride()[1:]) or not src.is_floating_point():
        return False
    is_first = checked_dim(op, dim, checked_tensor(op, "input", input).ndim) == 0
    return is_first and src.shape == shape and input.shape[1:] == shape[1:]


@helper
def scattered(op: str, input: Tensor, dim: int, index: Tensor, src: Tensor | float, accumulate: bool) -> Tensor:
    if isinstance(src, Tensor) and _sends_whole_rows(op, input, dim, index, src):
        _, rows = checked_vector(op, input, 0, index[(slice(None), *[0] * (index.ndim - 1))])
        return with_elements(op, input, rows, src.flatten(1), accumulate)
    positions = scattered_positions(op, input, dim, index)
    if not isinstance(src, Tensor):
        src = full(index.shape, src, dtype=input.dtype, device=input.device)
    return with_elements(op, input, positions, covered_elements(op, src, index), accumulate)


@method
def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor | float) -> Tensor:
    """For dim=1: result[i, index[i, j, k], k] = src[i, j, k]."""
    return scattered("scatter", input, dim, index, src, False)


@method
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Like `scatter`, but it adds, and repeated positions add up."""
    return scattered("scatter_add", input, dim, index, checked_tensor("scatter_add", "src", src), True)


def _written(input: Tensor, result: Tensor) -> Tensor:
    return input if result is input else input.copy_(result)


@method
def scatter_(input: Tensor, dim: int, index: Tensor, src: Tensor | float) -> Tensor:
    """`scatter` into this tensor, which is returned."""
    return _written(input, scattered("scatter_", input, dim, index, src, False))


@method
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add` into this tensor, which is returned."""
    src = checked_tensor("scatter_add_", "src", src)
    return _written(input, scattered("scatter_add_", input, dim, index, src, True))


def _with_slices(op: str, input: Tensor, dim: int, index: Tensor, source: Tensor | float, accumulate: bool) -> Tensor:
    axis, positions = checked_vector(op, input, dim, index)
    shape = (*input.shape[:axis], positions.size(0), *input.shape[axis + 1 :])
    if isinstance(source, Tensor) and (source.shape or (1,)) != shape:
        raise ShapeError(f"{op}: `source` has shape {tuple(source.shape)}, but it must have {shape}.")
    spread = positions.reshape(-1, *[1] * (len(shape) - axis - 1)).expand(shape)
    return scattered(op, input, axis, spread, source, accumulate)


@method
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Add alpha times slice i of `source` to slice index[i], along `dim`."""
    alpha = checked_number("index_add", "alpha", alpha)
    checked_tensor("index_add", "source", source)
    return _with_slices("index_add", input, dim, index, source if alpha == 1 else source * alpha, True)


@method
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with slice i of `source` in the place of slice `index[i]`, along `dim`."""
    return _with_slices("index_copy", input, dim, index, checked_tensor("index_copy", "source", source), False)


@method
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy` into this tensor, which is returned."""
    source = checked_tensor("index_copy_", "source", source)
    return _written(input, _with_slices("index_copy_", input, dim, index, source, False))


@method
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """A copy with `value` throughout the slices along `dim` that the vector `index` names."""
    size = (checked_tensor("index_fill", "input", input).shape or (1,))[checked_dim("index_fill", dim, input.ndim)]
    index = index + (checked_tensor("index_fill", "index", index) < 0) * size
    axis, positions = checked_vector("index_fill", input, dim, index)
    is_filled = full((size,), False, device=input.device)
    is_filled[positions] = True
    return input.masked_fill(is_filled.reshape((size, *[1] * (input.ndim - axis - 1)) if input.ndim else ()), value)


@method
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """result[indices] = values, or with `accumulate` += values, where repeated positions add up."""
    if not isinstance(indices, list | tuple):
        raise IndexRangeError(f"index_put: `indices` must be a tuple of tensors, not {type(indices).__name__}.")
    count = checked_tensor("index_put", "input", input).numel()
    positions = arange(count, device=input.device).reshape(input.shape)[tuple(indices)]
    spread = checked_tensor("index_put", "values", values).expand(positions.shape)
    return with_elements("index_put", input, positions.reshape(-1), spread.reshape(-1), accumulate)
