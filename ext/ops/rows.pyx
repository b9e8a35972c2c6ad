"""Looking up rows of a table."""
from pydl._core.autograd cimport Deferred, record
from pydl._core.ops.checks cimport private_ids, require_floating, require_same_device
from pydl._core.sparse_rows cimport sparse_rows
from pydl._core.tensor cimport mark_written, shape_of

from pydl.errors import ArgumentError, IndexRangeError, ShapeError, UnsupportedError


cdef int limit_row_norms(str op, Tensor table, object ids, object max_norm) except -1:
    if max_norm is None:
        return 0
    if not max_norm > 0:
        raise ArgumentError(f"{op}: `max_norm` must be positive, not {max_norm}.")
    if not table.backend.memory.is_writable(table.array):
        raise ArgumentError(f"{op}: `max_norm` rescales the weights in place, but they are read-only.")
    if table.backend.rows.limit_norms(table.array, ids, max_norm):
        mark_written(table)
    return 0


def embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False):
    """weight[input]. The row `padding_idx` gets no gradient; with `sparse`, the gradient holds only the rows used."""
    cdef Tensor table = require_floating("embedding", "weight", weight)
    ids, shape, backend = private_ids("embedding", "input", input), shape_of(table), table.backend
    require_same_device("embedding", table, input)
    if len(shape) != 2:
        raise ShapeError(f"embedding: `weight` must be a matrix, but it has shape {shape}.")
    if norm_type != 2:
        raise UnsupportedError(f"embedding: only norm_type=2 is supported, not {norm_type}.")
    if padding_idx is not None and not -shape[0] <= padding_idx < shape[0]:
        raise IndexRangeError(f"embedding: `padding_idx` is {padding_idx}, but the table has {shape[0]} rows.")
    stray = backend.rows.first_outside(ids, shape[0])
    if stray is not None:
        raise IndexRangeError(f"embedding: the id {stray} is out of range for a table of {shape[0]} rows.")
    limit_row_norms("embedding", table, ids, max_norm)

    def backward(grad):
        used, rows = ids, grad.reshape(len(ids), shape[1])
        if padding_idx is not None:
            is_kept = ids != padding_idx % shape[0]
            used, rows = ids[is_kept], rows[is_kept]
        if scale_grad_by_freq:
            _, slots, counts = backend.xp.unique(used, return_inverse=True, return_counts=True)
            rows = backend.pointwise.binary("divide", rows, counts[slots, None].astype(rows.dtype))
        if sparse:
            used, rows = backend.rows.coalesce(used, rows)
            return (sparse_rows(used, rows, shape, backend),)
        return (Deferred(lambda total: backend.rows.scatter_add(total, used, rows)),)

    result = backend.rows.gather(table.array, ids).reshape((*shape_of(input), shape[1]))
    return record("embedding", (table,), result, backward)
