from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels


# ext/native/columns.h documents every field.
cdef extern from "columns.h" nogil:
    enum: MAX_COLUMNS

    ctypedef struct Columns:
        ptrdiff_t height, width, pitch
        const char* x
        const char* grad
        char* out
        int64_t* positions

    ctypedef struct Differences:
        ptrdiff_t rows, terms, width
        const char* a
        const char* b
        const char* weights
        char* out

    ctypedef void (*ColumnKernel)(const Columns*) noexcept nogil

    ctypedef struct ColumnKernels:
        void (*transpose)(void*, ptrdiff_t, const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t) noexcept nogil
        ColumnKernel sums, maxima, minima, running_sums, softmax, log_softmax, softmax_grad, log_softmax_grad
        ColumnKernel products, running_products
        void (*extreme_of_run)(ptrdiff_t, void*, const void*, bint) noexcept nogil
        double (*product_of_run)(ptrdiff_t, const void*) noexcept nogil
        void (*distances)(const Differences*) noexcept nogil
        void (*weighted_differences)(const Differences*) noexcept nogil

    const ColumnKernels* column_kernels(const Kernels* shared)
