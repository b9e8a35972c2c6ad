"""Scans that take one line along an axis at a time, for the shapes and dtypes that no column kernel takes."""
cimport numpy as cnp
from libc.math cimport INFINITY, exp, log1p
from libc.stdint cimport INT64_MIN, uint64_t

from pydl._core.cpu._runtime.runtime cimport run_spans

cnp.import_array()

ctypedef fused Number:
    float
    double
    uint64_t  # Integers wrap around.


cdef inline void accumulate(Lines lines, Number* out, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    cdef const Number* x = <Number*>lines.x
    cdef ptrdiff_t _i
    cdef uint64_t whole = lines.is_other
    cdef double total = 1.0 if lines.is_other else -0.0
    for _i in range(lines.span.height):
        if Number is uint64_t:
            whole = whole * x[at] if lines.is_other else whole + x[at]
            out[at] = whole
        else:
            total = total * x[at] if lines.is_other else total + x[at]
            out[at] = <Number>total
        at += step


cdef void running_totals(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    if type == cnp.NPY_FLOAT32:
        accumulate(lines[0], <float*>lines.out, at, step)
    elif type == cnp.NPY_FLOAT64:
        accumulate(lines[0], <double*>lines.out, at, step)
    else:
        accumulate(lines[0], <uint64_t*>lines.out, at, step)


cdef inline void keep_extremes(Lines lines, Bits* out, bint is_float, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    cdef int64_t rank, best = INT64_MIN, place = 0, flip = -lines.is_other
    cdef int64_t nan = rank_of(<Bits>(INT32_MAX if Bits is int32_t else INT64_MAX), 1)
    cdef Bits bits, kept = 0
    cdef ptrdiff_t i
    for i in range(lines.span.height):
        bits = (<const Bits*>lines.x)[at]
        rank = rank_of(bits, 1) if is_float else bits
        rank = rank if is_float and rank == nan else rank ^ flip
        if rank >= best:
            best, kept, place = rank, bits, i
        out[at], lines.positions[at] = kept, place
        at += step


cdef void running_extremes_of(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    if type == cnp.NPY_FLOAT32:
        keep_extremes(lines[0], <int32_t*>lines.out, True, at, step)
    else:
        keep_extremes(lines[0], <int64_t*>lines.out, type == cnp.NPY_FLOAT64, at, step)


cdef void log_sums(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    cdef double x, peak = -INFINITY, rest = 0  # The sum so far is exp(peak) (1 + rest).
    cdef ptrdiff_t _i
    for _i in range(lines.span.height):
        x = (<const double*>lines.x)[at]
        if x > peak:
            peak, rest = x, (1 + rest) * exp(peak - x)
        else:
            rest += 1 if x == peak else exp(x - peak)
        (<double*>lines.out)[at] = peak + log1p(rest)
        at += step


cdef inline void carry_products(Lines lines, Number* out, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    """An element's gradient is the product before it, times a sum over those after it. Nothing divides."""
    cdef double before, later = 0
    cdef ptrdiff_t i
    for i in range(lines.span.height - 1, -1, -1):
        before = (<const Number*>lines.y)[at + step] if i else 1
        later += (<const Number*>lines.grad)[at]
        out[at] = <Number>(0 if before == 0 else before * later)
        later *= (<const Number*>lines.x)[at]
        at += step


cdef void product_grads(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    if type == cnp.NPY_FLOAT32:
        carry_products(lines[0], <float*>lines.out, at, step)
    else:
        carry_products(lines[0], <double*>lines.out, at, step)


cdef inline double share_of(double part, double whole) noexcept nogil:
    """Both are logarithms."""
    return 0 if part == -INFINITY else 1 if part == whole else exp(part - whole)


cdef void log_sum_grads(const Lines* lines, int type, ptrdiff_t at, ptrdiff_t step) noexcept nogil:
    cdef const double* y = <double*>lines.y
    cdef double later = 0
    cdef ptrdiff_t i
    for i in range(lines.span.height):
        later = (<const double*>lines.grad)[at] + (later * share_of(y[at], y[at - step]) if i else 0)
        (<double*>lines.out)[at] = later * share_of((<const double*>lines.x)[at], y[at])
        at += step


cdef struct Job:
    LineKernel kernel
    Lines lines
    int type


cdef void run_span(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t line, first, inner = job.lines.span.inner, last = (job.lines.span.height - 1) * inner
    for line in range(start, stop):
        first = line + line // inner * last
        if job.lines.backwards:
            job.kernel(&job.lines, job.type, first + last, -inner)
        else:
            job.kernel(&job.lines, job.type, first, inner)


cdef int run_lines(LineKernel kernel, Lines lines, ndarray x, double cost) except -1:
    cdef Job job = Job(kernel, lines, cnp.PyArray_TYPE(x))
    cdef ptrdiff_t size = cnp.PyArray_SIZE(x)
    return run_spans(run_span, &job, size // max(lines.span.height, 1), cost * size)
