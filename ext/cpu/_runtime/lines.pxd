from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.along cimport Span


# Contiguous arrays of one shape, of float32, float64 or int64. Those that a kernel does not use are NULL.
cdef struct Lines:
    Span span
    const char* x
    const char* y
    const char* grad
    char* out
    int64_t* positions
    bint is_other  # Products rather than sums, or minima rather than maxima.
    bint backwards


# It does the line of span.height elements that starts at `at`. `type` is NumPy's number for their dtype.
ctypedef void (*LineKernel)(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil

cdef void running_totals(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil
cdef void running_extremes_of(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil
cdef void log_sums(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil  # Of float64.
# These go backwards, and `y` is what the forward pass gave.
cdef void product_grads(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil
cdef void log_sum_grads(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil

# A cost is for one element.
cdef int run_lines(LineKernel kernel, Lines lines, ndarray x, double cost) except -1

ctypedef fused Bits:
    int32_t
    int64_t


cdef inline int64_t rank_of(Bits bits, int64_t sign) noexcept nogil:
    """Integers in the order of the floats, with NaN above all. Unlike floats here, they tell denormals from 0."""
    cdef int64_t size = bits & (INT32_MAX if Bits is int32_t else INT64_MAX)
    cdef int64_t infinity = 0x7f800000 if Bits is int32_t else 0x7ff0000000000000LL, negative = -(bits < 0)
    return sign * (infinity + 1 if size > infinity else (size ^ negative) - negative)
