"""Looking up rows of a table."""
cimport cython

from pydl._core.autograd.lazy cimport Partial, deferred
from pydl._core.autograd.record cimport record
from pydl._core.autograd.rule cimport Context, Rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport private_ids, require_floating, require_same_device
from pydl._core.dispatch.scalars cimport checked_integer, checked_number
from pydl._core.tensor.sparse_rows cimport sparse_rows
from pydl._core.tensor.tensor cimport mark_written, shape_of

import numpy

from pydl._core.dispatch.op import public_op
from pydl.errors import ArgumentError, IndexRangeError, ShapeError


cdef int check_max_norm(str op, Tensor table, object max_norm) except -1:
    if not checked_number(op, "max_norm", max_norm) > 0:
        raise ArgumentError(f"{op}: `max_norm` must be positive, not {max_norm}.")
    if not table.backend.memory.is_writable(table.array):
        raise ArgumentError(f"{op}: `max_norm` rescales the weights in place, but they are read-only.")
    return 0


cdef int limit_row_norms(str op, Tensor table, object ids, object max_norm) except -1:
    if max_norm is None:
        return 0
    check_max_norm(op, table, max_norm)
    if table.backend.rows.limit_norms(table.array, ids, max_norm):
        mark_written(table)
    return 0


cdef int limit_other_norms(Tensor table, object ids, object max_norm, double order) except -1:
    """As limit_row_norms does for the L2 norm."""
    xp = table.backend.xp
    ids = xp.unique(ids)
    rows = table.array[ids]
    norms = xp.linalg.norm(rows.astype("float64"), order, axis=1)
    is_over = norms > max_norm * (1 + 1e-6)
    if is_over.any():
        table.array[ids[is_over]] = rows[is_over] * (max_norm / (norms[is_over, None] + 1e-7))
        mark_written(table)
    return 0


cdef tuple checked_lookup(str op, object input, object weight, object padding_idx, object max_norm, object norm_type):
    cdef Tensor table = require_floating(op, "weight", weight)
    ids, shape = private_ids(op, "input", input), shape_of(table)
    require_same_device(op, table, input)
    if len(shape) != 2:
        raise ShapeError(f"{op}: `weight` must be a matrix, but it has shape {shape}.")
    padding_idx = None if padding_idx is None else checked_integer(op, "padding_idx", padding_idx)
    if padding_idx is not None and not -shape[0] <= padding_idx < shape[0]:
        raise IndexRangeError(f"{op}: `padding_idx` is {padding_idx}, but the table has {shape[0]} rows.")
    stray = table.backend.rows.first_outside(ids, shape[0])
    if stray is not None:
        raise IndexRangeError(f"{op}: the id {stray} is out of range for a table of {shape[0]} rows.")
    if max_norm is not None:
        max_norm, norm_type = checked_number(op, "max_norm", max_norm), checked_number(op, "norm_type", norm_type)
    if max_norm is not None and norm_type != 2 and shape[1]:
        check_max_norm(op, table, max_norm)
        if not norm_type > 0:
            raise ArgumentError(f"{op}: `norm_type` must be positive, not {norm_type}.")
        with numpy.errstate(all="ignore"):
            limit_other_norms(table, ids, max_norm, norm_type)
    else:
        limit_row_norms(op, table, ids, max_norm)
    return ids, None if padding_idx is None else padding_idx % shape[0]


@cython.final
@cython.no_gc
cdef class EmbeddingRule(Rule):
    """It also takes a Partial: rows that add up to the same for each id, with their ids as its `places`."""

    cdef Backend backend
    cdef object ids, padding
    cdef tuple shape
    cdef bint scales_by_count, is_sparse

    cdef object backward(self, grad, Context context):
        backend = self.backend
        if type(grad) is not Partial:
            used, rows = self.ids, backend.memory.reshape(grad, (len(self.ids), self.shape[1]))
        elif self.is_sparse:  # It lists each id that was looked up, even one whose rows went unused.
            used = backend.bags.group(self.ids)[0]
            rows = backend.rows.scatter(backend.xp.searchsorted(used, (<Partial>grad).places), grad.values, len(used))
        else:
            used, rows = (<Partial>grad).places, grad.values
        if self.padding is not None:
            used, rows = backend.rows.without(used, rows, self.padding)
        if self.scales_by_count:
            _, slots, counts = backend.xp.unique(used, return_inverse=True, return_counts=True)
            rows = backend.pointwise.binary("divide", rows, counts[slots, None].astype(rows.dtype))
        if not self.is_sparse:
            return (deferred(lambda total: backend.rows.scatter_add(total, used, rows)),)
        if type(grad) is not Partial:
            used, rows = backend.rows.coalesce(used, rows)
        return (sparse_rows(used, rows, self.shape, backend),)

    cdef object differentiate(self, grad, saved):
        backend, shape = self.backend, shape_of(grad)

        def forward(table):
            rows = backend.rows.gather(table, self.ids)
            if self.padding is not None:
                rows[self.ids == self.padding] = 0
            if self.scales_by_count:
                rows /= backend.xp.bincount(self.ids)[self.ids, None]
            return rows.reshape(shape)

        return saved.transposed(self, forward, grad)


@public_op
def embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False):
    """weight[input]. The row `padding_idx` gets no gradient; with `sparse`, the gradient holds only the rows used."""
    cdef EmbeddingRule rule = EmbeddingRule.__new__(EmbeddingRule)
    rule.ids, rule.padding = checked_lookup("embedding", input, weight, padding_idx, max_norm, norm_type)
    cdef Tensor table = weight
    rule.backend, rule.shape, rule.scales_by_count = table.backend, shape_of(table), scale_grad_by_freq
    rule.is_sparse, rule.reads_only = sparse, None if rule.scales_by_count else rule.ids
    result = table.backend.rows.gather(table.array, rule.ids).reshape((*shape_of(input), rule.shape[1]))
    return record("embedding", (table,), result, rule)
