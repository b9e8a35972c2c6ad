from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, Task

# A cost is a rough count of one core's cycles. It only decides how many threads a job is worth.

ctypedef void (*SpanTask)(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil

cdef const Kernels* kernels_for(ndarray array) except NULL
# The same for an op whose products autocast may round.
cdef const Kernels* product_kernels_for(ndarray array) except NULL
cdef bint has_tuned_kernels() noexcept nogil

# How many threads a job of this cost should use.
cdef ptrdiff_t threads_for(double cost) noexcept nogil

# Run task(job, i) for i in [0, count) on the pool. Unless the job is small, the GIL is released meanwhile.
cdef int run_tasks(Task task, void* job, ptrdiff_t count, double cost) except -1

# Run task(job, start, stop) on spans that cover [0, size). The result must not depend on where spans are cut.
cdef int run_spans(SpanTask task, void* job, ptrdiff_t size, double cost) except -1


cdef inline int check_status(int status) except -1:
    """What pool_run, or anything built on it, has returned."""
    if status != 0:
        raise MemoryError("Could not allocate a thread's scratch memory.")
    return 0


cdef inline ptrdiff_t ceil_divide(ptrdiff_t size, ptrdiff_t unit) noexcept nogil:
    return (size + unit - 1) // unit


cdef inline ptrdiff_t share_of(ptrdiff_t size, ptrdiff_t parts, ptrdiff_t unit) noexcept nogil:
    """The least multiple of `unit` of which `parts` cover `size`."""
    return ceil_divide(size, parts * unit) * unit


cdef inline ptrdiff_t even_part(ptrdiff_t size, ptrdiff_t most, ptrdiff_t unit) noexcept nogil:
    """The length, a multiple of `unit`, that cuts `size` into nearly equal parts. It may round `most` up."""
    return share_of(size, ceil_divide(size, max(most, 1)), unit)


cdef inline ptrdiff_t even_block(ptrdiff_t size, ptrdiff_t limit, ptrdiff_t unit) noexcept nogil:
    """The same, but never above `limit`."""
    return even_part(size, limit // unit * unit, unit)
