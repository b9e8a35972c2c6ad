cimport cython
from libc.stdint cimport int64_t, uint8_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels


# ext/native/int8.h documents every field.
cdef extern from "int8.h" nogil:
    enum: PANEL_ROWS, QUAD, MOST_EXACT

    ctypedef struct Int8Weights:
        ptrdiff_t rows, columns, panel_rows
        const uint8_t* codes
        const float* scales
        const float* column_scales
        const float* centres
        ptrdiff_t exact_count
        const int64_t* exact_columns
        const float* exact

    ctypedef struct Int8Product:
        const Int8Weights* weights
        ptrdiff_t first, stop, count
        const char* rounded
        const float* bias
        float* out
        ptrdiff_t out_row

    ctypedef struct Int8Kernels:
        const char* name
        ptrdiff_t tile_rows, tile_columns
        ptrdiff_t (*rounded_bytes)(ptrdiff_t) noexcept nogil
        void (*round_rows)(const Int8Weights*, ptrdiff_t, const float*, ptrdiff_t, char*) noexcept nogil
        void (*multiply)(const Int8Product*) noexcept nogil
        void (*expand_row)(const Int8Weights*, ptrdiff_t, float*) noexcept nogil

    const Int8Kernels* int8_kernels(const Kernels* shared, bint may_dot)


@cython.final
@cython.no_gc
cdef class Matrix:
    cdef Int8Weights weights
    cdef const Int8Kernels* kernels
    cdef tuple arrays  # What `weights` points into.

    # out (count, stop - first) = x (count, columns) W[first:stop]' + bias[first:stop], on the pool. `bias` may be NULL.
    cdef int multiply(
        self, ptrdiff_t count, const float* x, ptrdiff_t x_row, ptrdiff_t first, ptrdiff_t stop, const float* bias,
        float* out, ptrdiff_t out_row,
    ) except -1

    # A row of bytes for each row of `x`, as an Int8Product takes them.
    cdef ndarray rounded(self, ndarray x)

    # W[ids], for contiguous ids that have been checked.
    cdef ndarray expanded(self, ndarray ids)


# The arrays of `Int8Weights`, in its order: contiguous, and checked.
cdef Matrix new_int8_matrix(tuple arrays)
