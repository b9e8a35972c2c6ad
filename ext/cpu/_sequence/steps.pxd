from libc.math cimport INFINITY, exp, log1p
from libc.stdint cimport int64_t

from pydl._core.cpu._runtime.native cimport Kernels


# ext/native/sequence.h documents every field.
cdef extern from "sequence.h" nogil:
    ctypedef struct CtcState:
        ptrdiff_t length, width
        int64_t blank
        const int64_t* ids
        const void* is_new
        void* blanks
        void* labels

    ctypedef struct SequenceKernels:
        ptrdiff_t lanes
        double (*ctc_step)(const CtcState*, void*, const void*, double) noexcept nogil
        void (*scaled_exps)(ptrdiff_t, void*, const void*, double) noexcept nogil
        double (*normalise)(ptrdiff_t, void*, void*) noexcept nogil
        void (*shifted_logs)(ptrdiff_t, void*, const void*, const void*) noexcept nogil
        void (*sum_products)(ptrdiff_t, ptrdiff_t, void*, const void*, const void*) noexcept nogil
        void (*max_sums)(ptrdiff_t, ptrdiff_t, void*, const void*, const void*) noexcept nogil

    const SequenceKernels* sequence_kernels(const Kernels* shared)


cdef inline double log_add(double a, double b) noexcept nogil:
    if a < b:
        a, b = b, a
    return a if b == -INFINITY else a + log1p(exp(b - a))
