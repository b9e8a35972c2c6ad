"""A linear map of which each example uses a few blocks."""
from pydl._core.autograd.lazy cimport deferred
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport private_ids, require_floating, require_like, require_same_device
from pydl._core.tensor.sparse_rows cimport SparseRows, sparse_rows
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from pydl._core.autograd.composite import through
from pydl._core.dispatch.op import helper, layer_op
from pydl.errors import IndexRangeError, ShapeError


cdef object ids_below(str op, str name, object indices, Py_ssize_t limit, Tensor like):
    ids = private_ids(op, name, indices)
    require_same_device(op, like, indices)
    stray = like.backend.rows.first_outside(ids, limit)
    if stray is not None:
        raise IndexRangeError(f"{op}: `{name}` holds {stray}, but it must be from 0 to {limit - 1}.")
    return ids.reshape(shape_of(<Tensor>indices))


@helper
def covering_blocks(str op, str name, start, Tensor input not None, Py_ssize_t width, Py_ssize_t features, size):
    """Equally many consecutive blocks of `size` around each example's window, and its places among their units."""
    starts, backend, xp = ids_below(op, name, start, features - width + 1, input), input.backend, input.backend.xp
    if starts.shape != shape_of(input)[:1]:
        raise ShapeError(f"{op}: `{name}` must be {shape_of(input)[:1]}, but it is {starts.shape}.")
    blocks = (features + size - 1) // size
    count = min(blocks, (width + size - 2) // size + 1)
    first = xp.minimum(starts // size, blocks - count)[:, None]
    places = starts[:, None] - first * size + xp.arange(width, dtype="int64")
    return wrap(first + xp.arange(count, dtype="int64"), backend), wrap(places, backend)


cdef object sums_of_last_axis(backend, rows, places):
    """For `places` (batch, count, terms), the sums of the `rows` that they name: (batch, count, width)."""
    batch, count, terms = places.shape
    bounds = backend.xp.arange(batch * count + 1, dtype="int64") * terms
    ids = backend.memory.contiguous(places).reshape(-1)
    return backend.bags.sums(rows, ids, bounds, None).reshape(batch, count, rows.shape[1])


@layer_op()
def block_products(str op, input, weight, in_indices, out_indices, Py_ssize_t in_blocks, bint sparse):
    """result[n, m] = the sum over l of weight[out_indices[n, m] * in_blocks + in_indices[n, l]] @ input[n, l]."""
    cdef Tensor table = require_floating(op, "weight", weight)
    cdef Tensor x = require_like(op, "input", input, "weight", table, None)
    shape, backend, xp = shape_of(table), table.backend, table.backend.xp
    if len(shape) != 3 or 0 in shape or in_blocks < 1 or shape[0] % in_blocks:
        raise ShapeError(f"{op}: `weight` must be (out_blocks * {in_blocks}, height, width), but it is {shape}.")
    sources = ids_below(op, "in_indices", in_indices, in_blocks, table)
    targets = ids_below(op, "out_indices", out_indices, shape[0] // in_blocks, table)
    if sources.ndim != 2 or shape_of(x) != (*sources.shape, shape[2]):
        raise ShapeError(
            f"{op}: `input` must be (batch, active, {shape[2]}) and `in_indices` (batch, active), "
            f"but they are {shape_of(x)} and {sources.shape}."
        )
    if targets.ndim != 2 or len(targets) != len(sources):
        raise ShapeError(f"{op}: `out_indices` must be ({len(sources)}, active), but it is {targets.shape}.")
    (batch, inputs), outputs = sources.shape, targets.shape[1]

    # Each (example, output, input) is one product. They are sorted by block, so that a block is read only once.
    blocks, order, bounds = backend.bags.group((targets[:, :, None] * in_blocks + sources[:, None, :]).reshape(-1))
    blocks, bounds = blocks[:shape[0]], bounds[:shape[0] + 1]  # A device may pad them, to one for each product.
    places = xp.empty(len(order), "int64")
    places[order] = xp.arange(len(order), dtype="int64")
    places = places.reshape(batch, outputs, inputs)
    out_rows = order // max(inputs, 1)
    in_rows = order + (out_rows // max(outputs, 1) - out_rows) * inputs

    kernels, gather, weights = backend.block_sparse, backend.rows.gather, table.array
    values, for_input, for_table = x.array.reshape(batch * inputs, shape[2]), needs_grad(x), needs_grad(table)
    terms = kernels.products(weights, blocks, bounds, gather(values, in_rows), True)

    def backward(grad):
        grads, input_grad = gather(grad.reshape(batch * outputs, shape[1]), out_rows), None
        if for_input:
            shares = kernels.products(weights, blocks, bounds, grads, False)
            input_grad = sums_of_last_axis(backend, shares, places.transpose(0, 2, 1))
            del shares
        if not for_table:
            return input_grad, None
        outers = kernels.outer_products(grads, gather(values, in_rows), bounds)
        cdef SparseRows rows = sparse_rows(blocks, outers, shape, backend)
        return input_grad, rows if sparse else deferred(lambda total: rows.add_to(total))

    def formula(grad, saved):
        chosen = wrap(targets[:, :, None] * in_blocks + sources[:, None, :], backend)
        return through(lambda x, weight: (weight[chosen] @ x[:, None, :, :, None]).sum((2, 4)), grad, saved)

    rule = new_rule(backward, FRESH, formula)
    reads = (x if for_table else None, table if for_input else None)
    return record(op, (x, table), sums_of_last_axis(backend, terms, places), rule, reads)
