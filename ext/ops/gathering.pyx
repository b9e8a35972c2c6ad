"""Reading and writing the elements that a tensor of positions names."""
from pydl._core.autograd.lazy cimport deferred
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, INHERITED, linear_rule, new_rule
from pydl._core.dispatch.checks cimport normalise_dim, private_ids, require_like, require_same_device, require_tensor
from pydl._core.tensor.determinism cimport is_deterministic
from pydl._core.tensor.tensor cimport Tensor, mark_written, shape_of, wrap

from pydl._core.autograd.record import check_writable
from pydl._core.dispatch.op import helper
from pydl._core.tensor.dtypes import int64
from pydl._core.tensor.tensor import method
from pydl.errors import IndexRangeError, ShapeError


cdef int require_within(str op, stray, limit) except -1:
    if stray is not None:
        raise IndexRangeError(f"{op}: the index {stray} is out of bounds for a dimension of size {limit}.")
    return 0


@helper
def checked_vector(str op, input, dim, index):
    """The axis that `dim` names, and `index` as an int64 vector of positions that lie within it."""
    cdef Tensor x = require_tensor(op, "input", input)
    axis = normalise_dim(op, dim, x.array.ndim)
    if require_tensor(op, "index", index).array.ndim > 1:
        raise ShapeError(f"{op}: `index` must be a vector, but it has shape {shape_of(index)}.")
    ids, limit = private_ids(op, "index", index), (shape_of(x) or (1,))[axis]
    require_same_device(op, x, index)
    require_within(op, x.backend.rows.first_outside(ids, limit), limit)
    return axis, wrap(ids, x.backend)


cdef tuple checked_index(str op, Tensor x, dim, index):
    """Checked positions in the flattened x, `index` as an array, and the axis. A scalar counts as a vector."""
    shape, wanted = shape_of(x) or (1,), shape_of(require_tensor(op, "index", index)) or (1,)
    axis = normalise_dim(op, dim, len(shape))
    if len(wanted) != len(shape) or any([wanted[at] > shape[at] for at in range(len(shape)) if at != axis]):
        raise ShapeError(
            f"{op}: `index` has shape {shape_of(index)}, but it must have the dimensions of `input`, "
            f"and be no larger than its {shape_of(x)} outside dimension {axis}."
        )
    ids = ((<Tensor>index).array if index.dtype is int64 else private_ids(op, "index", index)).reshape(wanted)
    require_same_device(op, x, index)
    positions, stray = x.backend.picking.flat_positions(ids, shape, axis)
    require_within(op, stray, shape[axis])
    return positions, ids, axis


@method
def gather(input, dim, index):
    """For dim=1: result[i, j, k] = input[i, index[i, j, k], k]."""
    cdef Tensor x = require_tensor("gather", "input", input)
    (positions, ids, axis), backend = checked_index("gather", x, dim, index), x.backend
    if x.array.flags.c_contiguous or x.array.size <= 4 * positions.size:
        result = backend.picking.take(backend.memory.contiguous(x.array), positions)
    else:  # It may be an expanded one, far too large to copy.
        covered = x.array[tuple([slice(None if at == axis else size) for at, size in enumerate(ids.shape)])]
        result = backend.memory.contiguous(backend.xp.take_along_axis(covered, ids, axis))

    def backward(grad):
        return (deferred(lambda total: backend.rows.add_at(total.reshape(-1), positions, grad.reshape(-1))),)

    result_shape = shape_of(index)
    rule = linear_rule(backward, FRESH, lambda array: array.reshape(-1)[positions].reshape(result_shape))
    return record("gather", (x,), result.reshape(result_shape), rule)


@helper
def scattered_positions(str op, input, dim, index):
    """Where in the flattened `input` the elements lie that `gather` would read."""
    cdef Tensor x = require_tensor(op, "input", input)
    return wrap(checked_index(op, x, dim, index)[0], x.backend)


@helper
def with_elements(str op, Tensor x not None, Tensor positions not None, values, bint accumulate):
    """A copy of x with a vector of `values` written, or added, at checked `positions` of its flattened form.

    Or `values` is a matrix of floats, with a row for each slice of x along its first dimension that `positions` names.
    For an `op` that ends in _, it is x itself where that can be written to directly.
    """
    cdef Tensor source = require_like(op, "src", values, "input", x, None)
    places, backend, copy, for_x = positions.array, x.backend, x.backend.memory.copy, needs_grad(x)
    cdef bint has_rows = source.array.ndim == 2
    cdef bint is_in_place = op.endswith("_")
    if is_in_place:
        check_writable(op, x)
        is_in_place = x.array.flags.c_contiguous and not (for_x or needs_grad(source))
        is_in_place = is_in_place and not backend.xp.may_share_memory(x.array, source.array)
    result = x.array if is_in_place else copy(x.array)
    slots = (shape_of(x)[0], shape_of(source)[1]) if has_rows else (-1,)
    if accumulate:
        add = backend.rows.scatter_add if has_rows else backend.rows.add_at
        add(result.reshape(slots), backend.memory.contiguous(places), source.array)
    elif not has_rows:
        backend.picking.combine_at("assign", result.reshape(slots), places, source.array)
    elif is_deterministic():
        backend.picking.put_in_order(result.reshape(slots), places, source.array)
    else:
        result.reshape(slots)[places] = source.array
    if is_in_place:
        mark_written(x)
        return x

    def backward(grad):
        elsewhere = grad if for_x else None
        if for_x and not accumulate:
            elsewhere = copy(grad)
            elsewhere.reshape(slots)[places] = 0
        return elsewhere, backend.rows.gather(grad.reshape(slots), places) if has_rows else grad.reshape(-1)[places]

    def formula(grad, saved):
        flat, index = grad.reshape(slots), wrap(places, backend)
        return grad if accumulate else flat.index_fill(0, index, 0).reshape(grad.shape), flat[index]

    return record(op, (x, source), result, new_rule(backward, INHERITED, formula))


@helper
def combining_kernel(Tensor x not None):
    """`picking.combine_at` for x's device. It takes arrays, and trusts their positions."""
    return x.backend.picking.combine_at
