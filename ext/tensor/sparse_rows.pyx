# cython: embedsignature=True, embedsignature.format=clinic
"""Row-sparse gradients: a step costs time in the rows that it touched, not in the size of the table."""
cimport cython

from pydl._core.tensor.dtypes cimport dtype_of
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from math import prod

from pydl._core.tensor.tensor import Size
from pydl.errors import DTypeError, IndexRangeError, ShapeError

cdef object INTERNAL = object()


@cython.final
@cython.binding(False)
cdef class SparseRows:
    """A gradient that is zero outside some rows. It is always coalesced: each row appears once."""

    def __cinit__(self, token=None):
        if token is not INTERNAL:
            raise DTypeError("Only backward() makes SparseRows.")

    cdef add_to(self, object dense):
        width = prod(self.full_shape[1:])
        table, rows = dense.reshape(len(dense), width), self.rows.reshape(len(self.ids), width)
        self.backend.rows.scatter_add(table, self.ids, rows)

    @property
    def is_sparse(self):
        """Always True, which tells this from a dense gradient."""
        return True

    @property
    def shape(self):
        """The shape of the whole gradient, with the rows that are not stored."""
        return Size(self.full_shape)

    @property
    def device(self):
        """The device that holds the rows."""
        return self.backend.device

    @property
    def data(self):
        """This object, for scripts that write `grad.data`."""
        return self

    def indices(self):
        """The ids of the rows, ascending, with shape (1, count)."""
        return wrap(self.ids[None, :self.backend.rows.unpadded_length(self.ids)].copy(), self.backend)

    def values(self):
        """The rows themselves. Changing them in place changes the gradient."""
        return wrap(self.rows[:self.backend.rows.unpadded_length(self.ids)], self.backend)

    def _stored(self):
        """`values`, and after them any rows of zeros that pad it. This does not wait for the device."""
        return wrap(self.rows, self.backend)

    def _rows_of(self, Tensor table not None):
        """A copy of the rows of `table` that `_stored` stands for."""
        if (table.array.shape, table.dtype, table.backend) != (self.full_shape, self.dtype, self.backend):
            raise ShapeError(f"A tensor of shape {table.array.shape} does not have the rows of {self!r}.")
        rows = self.backend.rows.gather(table.array.reshape(len(table.array), prod(self.full_shape[1:])), self.ids)
        return wrap(rows.reshape(self.rows.shape), self.backend)

    def to_dense(self):
        """A new tensor of the whole `shape`, with zeros in the rows that are not stored."""
        dense = self.backend.memory.zeros(self.full_shape, self.dtype.numpy)
        self.add_to(dense)
        return wrap(dense, self.backend)

    def coalesce(self):
        """This object, since repeated rows are already summed."""
        return self

    def detach(self):
        """This object, since it has no history."""
        return self

    def clone(self):
        """A copy whose rows can be changed without changing these."""
        return sparse_rows(self.ids, self.backend.memory.copy(self.rows), self.full_shape, self.backend)

    def mul_(self, double factor):
        """Multiply the rows by a number, in place, and return this object."""
        self.backend.pointwise.update("multiply", self.rows, self.backend.xp.asarray(factor, self.dtype.numpy))
        return self

    def __imul__(self, factor):
        return self.mul_(factor)

    def __itruediv__(self, divisor):
        return self.mul_(1 / divisor)

    def __mul__(self, factor):
        return self.clone().mul_(factor)

    def __rmul__(self, factor):
        return self * factor

    def __truediv__(self, divisor):
        return self * (1 / divisor)

    def zero_(self):
        """Drop every row, so that the next step does not touch them."""
        self.ids, self.rows = self.ids[:0].copy(), self.rows[:0].copy()
        return self

    def __deepcopy__(self, memo):
        return self.clone()

    def __repr__(self):
        return f"SparseRows(shape={self.full_shape}, rows={len(self.values())}, dtype={self.dtype})"


cdef SparseRows sparse_rows(object ids, object rows, tuple full_shape, object backend):
    cdef SparseRows grad = SparseRows(INTERNAL)
    grad.ids, grad.rows, grad.full_shape, grad.backend, grad.dtype = ids, rows, full_shape, backend, dtype_of(rows)
    return grad


def summed_rows(Tensor ids not None, Tensor rows not None, Py_ssize_t length):
    """The gradient of a table of `length` rows, from rows whose ids may repeat and come in any order."""
    backend, shape = rows.backend, shape_of(rows)
    if ids.dtype.name != "int64" or not rows.is_floating_point() or ids.backend is not backend:
        raise DTypeError("summed_rows: it needs int64 ids and floating-point rows, on one device.")
    if not shape or shape_of(ids) != shape[:1]:
        raise ShapeError(f"summed_rows: ids of shape {shape_of(ids)} do not number rows of shape {shape}.")
    own = backend.memory.copy(ids.array)
    if (stray := backend.rows.first_outside(own, length)) is not None:
        raise IndexRangeError(f"summed_rows: the id {stray} is out of range for a table of {length} rows.")
    own, sums = backend.rows.coalesce(own, backend.xp.ascontiguousarray(rows.array).reshape(len(own), prod(shape[1:])))
    return sparse_rows(own, sums.reshape((len(own), *shape[1:])), (length, *shape[1:]), backend)


cdef SparseRows merge(list parts):
    cdef SparseRows part, first = <SparseRows?>parts[0]
    if len(parts) == 1:
        return first
    backend, row_shape = first.backend, first.full_shape[1:]
    ids = backend.xp.concatenate([part.ids for part in parts])
    rows = backend.memory.concatenate([part.rows for part in parts], 0, (len(ids), *row_shape), first.dtype.numpy)
    ids, rows = backend.rows.coalesce(ids, rows.reshape(len(ids), prod(row_shape)))
    return sparse_rows(ids, rows.reshape((len(ids), *row_shape)), first.full_shape, backend)
