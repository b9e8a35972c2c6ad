# cython: boundscheck=False, wraparound=False
"""Sparse rows of float32. Only compiled code fills a matrix, so those who read one need not check it."""
import numpy as np

from pydl.errors import ArgumentError

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE
from libc.math cimport sqrt


cdef extern from "Python.h":
    int PyByteArray_Resize(object buffer, Py_ssize_t size) except -1


@cython.final
cdef class SparseMatrix:
    cdef Entry* room_for(self, ptrdiff_t count) except NULL:
        """Where to write the next row, which has at most `count` entries."""
        cdef ptrdiff_t used = self.bounds[self.rows.count], size = (used + count + 1) * sizeof(Entry)
        if size > PyByteArray_GET_SIZE(self.entries):
            PyByteArray_Resize(self.entries, size)
        self.rows.entries = <Entry*>PyByteArray_AS_STRING(self.entries)
        return <Entry*>self.rows.entries + used

    cdef void end_row(self, ptrdiff_t count) noexcept:
        self.bounds[self.rows.count + 1] = self.bounds[self.rows.count] + count
        self.rows.count += 1

    @property
    def shape(self):
        return self.rows.count, self.rows.columns

    @property
    def nnz(self):
        return self.rows.bounds[self.rows.count] if self.rows.count else 0

    def to_dense(self):
        cdef float[:, ::1] dense = np.zeros(self.shape, np.float32)
        cdef ptrdiff_t row, i
        for row in range(self.rows.count):
            for i in range(self.rows.bounds[row], self.rows.bounds[row + 1]):
                dense[row, self.rows.entries[i].column] = self.rows.entries[i].value
        return np.asarray(dense)


cdef SparseMatrix new_matrix(ptrdiff_t rows, ptrdiff_t columns):
    cdef SparseMatrix matrix = SparseMatrix.__new__(SparseMatrix)
    matrix.entries, matrix.bounds = bytearray(), np.zeros(rows + 1, np.int64)
    matrix.rows = Rows(NULL, &matrix.bounds[0], 0, columns)
    return matrix


cdef void normalise(Entry* entries, ptrdiff_t count, double length) noexcept nogil:
    cdef double squares = 0
    cdef ptrdiff_t i
    for i in range(count):
        squares += <double>entries[i].value * entries[i].value
    cdef double factor = length / sqrt(squares) if squares else 0
    for i in range(count):
        entries[i].value = <float>(entries[i].value * factor)


cdef int check_groups(const int32_t[::1] ids, const int64_t[::1] bounds, ptrdiff_t limit) except -1:
    cdef ptrdiff_t last = bounds.shape[0] - 1
    if last < 0 or bounds[0] < 0 or bounds[last] > ids.shape[0] or (np.diff(bounds) < 0).any():
        raise ArgumentError("label tree: `bounds` must rise, and lie within the ids.")
    if ids.shape[0] and not 0 <= np.min(ids) <= np.max(ids) < limit:
        raise ArgumentError(f"label tree: an id is not from 0 to {limit - 1}.")
    return 0
