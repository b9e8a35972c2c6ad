cimport cython
from libc.stdint cimport int32_t, int64_t


cdef struct Entry:
    int32_t column
    float value


cdef struct Rows:
    # Row r is entries[bounds[r]:bounds[r + 1]]. Its columns are in any order, and below `columns`.
    const Entry* entries
    const int64_t* bounds
    ptrdiff_t count, columns


@cython.final
cdef class SparseMatrix:
    cdef Rows rows
    cdef bytearray entries
    cdef int64_t[::1] bounds

    cdef Entry* room_for(self, ptrdiff_t count) except NULL
    cdef void end_row(self, ptrdiff_t count) noexcept


cdef SparseMatrix new_matrix(ptrdiff_t rows, ptrdiff_t columns)

# Scale the entries to have the norm `length`, unless they are all 0.
cdef void normalise(Entry* entries, ptrdiff_t count, double length) noexcept nogil

# `bounds` must cut `ids` into runs, and each id must be in [0, limit).
cdef int check_groups(const int32_t[::1] ids, const int64_t[::1] bounds, ptrdiff_t limit) except -1
