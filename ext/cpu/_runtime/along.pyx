"""Running a column kernel along any axis. Along the last, a few rows at a time are turned into columns."""
cimport numpy as cnp

from pydl._core.cpu._runtime.columns cimport MAX_COLUMNS, ColumnKernels, Columns, column_kernels
from pydl._core.cpu._runtime.native cimport POOL_SCRATCH_BYTES
from pydl._core.cpu._runtime.runtime cimport ceil_divide, even_part, kernels_for, run_spans, threads_for
from pydl._core.cpu.memory cimport data, indices, length

cnp.import_array()

cdef enum:
    UNIT = 16  # Columns: whole vectors in every variant.
    MIN_ROWS = 8
    TURNED_BYTES = 12 << 10  # Beside the rows that they came from, they stay in the first cache.
    MIN_READ_STRIP = 128  # Shorter runs would defeat the processor's prefetcher.


cdef struct Job:
    const ColumnKernels* kernels
    ColumnKernel kernel
    Span span
    Columns whole  # Its `width` is that of a strip.
    ptrdiff_t itemsize
    bint is_reduction, backwards


cdef Span span_of(ndarray array, int first_axis, int last_axis) noexcept:
    cdef Span span = Span(1, 1, 1)
    for axis in range(cnp.PyArray_NDIM(array)):
        if axis < first_axis:
            span.outer *= length(array, axis)
        elif axis <= last_axis:
            span.height *= length(array, axis)
        else:
            span.inner *= length(array, axis)
    return span


cdef bint suits_columns(Span span, ptrdiff_t longest_row) noexcept:
    if span.outer == 0 or span.height == 0 or span.inner == 0:
        return False
    cdef ptrdiff_t fitting = POOL_SCRATCH_BYTES // (2 * UNIT * sizeof(double))
    return span.inner > 1 or (span.outer >= MIN_ROWS and span.height <= min(longest_row, fitting))


cdef Columns strip_at(const Job* job, ptrdiff_t element, ptrdiff_t column, ptrdiff_t columns_left) noexcept nogil:
    """The one that starts at `element` of x, and at `column` of a reduction's results."""
    cdef Columns strip = job.whole
    strip.width = min(strip.width, columns_left)
    strip.x += element * job.itemsize
    strip.out += (column if job.is_reduction else element) * job.itemsize
    if strip.grad != NULL:
        strip.grad += element * job.itemsize
    if strip.positions != NULL:
        strip.positions += column
    return strip


cdef void run_kernel(const Job* job, Columns strip) noexcept nogil:
    cdef ptrdiff_t last_row = (strip.height - 1) * strip.pitch * job.itemsize
    if job.backwards:
        strip.x, strip.out, strip.pitch = strip.x + last_row, strip.out + last_row, -strip.pitch
    job.kernel(&strip)


cdef void run_strips(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t index, matrix, first, inner = job.span.inner, across = ceil_divide(inner, job.whole.width)
    for index in range(start, stop):
        matrix, first = index // across, index % across * job.whole.width
        run_kernel(job, strip_at(job, matrix * job.span.height * inner + first, matrix * inner + first, inner - first))


cdef void run_turned(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t index, first, height = job.span.height, pitch = job.whole.width
    cdef char* second = <char*>scratch + height * pitch * job.itemsize
    cdef Columns rows, turned
    for index in range(start, stop):
        first = index * pitch
        rows = turned = strip_at(job, first * height, first, job.span.outer - first)
        job.kernels.transpose(scratch, pitch, rows.x, height, rows.width, height)
        turned.x, turned.out, turned.pitch = <char*>scratch, rows.out if job.is_reduction else <char*>scratch, pitch
        if rows.grad != NULL:
            job.kernels.transpose(second, pitch, rows.grad, height, rows.width, height)
            turned.grad = second
        run_kernel(job, turned)
        if not job.is_reduction:
            job.kernels.transpose(rows.out, height, scratch, pitch, height, rows.width)


cdef int run(Job* job, ndarray x, double cost) except -1:
    cdef Span span = job.span
    job.kernels, job.itemsize = column_kernels(kernels_for(x)), cnp.PyArray_ITEMSIZE(x)
    job.whole.height, job.whole.pitch, job.whole.x = span.height, span.inner, data(x)
    cost *= cnp.PyArray_SIZE(x)
    cdef ptrdiff_t most = MAX_COLUMNS, column_bytes = span.height * job.itemsize
    if span.inner == 1:
        job.whole.width = min(max(TURNED_BYTES // column_bytes // UNIT, 1) * UNIT, most)
        return run_spans(run_turned, job, ceil_divide(span.outer, job.whole.width), cost)
    if job.is_reduction:  # Threads that wrote short parts of the same rows would take each other's cache lines.
        most = min(most, max(ceil_divide(span.inner * span.outer, threads_for(cost)), <ptrdiff_t>MIN_READ_STRIP))
    job.whole.width = even_part(span.inner, most, UNIT)
    return run_spans(run_strips, job, span.outer * ceil_divide(span.inner, job.whole.width), cost)


cdef int map_along(
    ColumnKernel kernel, Span span, ndarray out, ndarray x, ndarray grad, bint backwards, double cost
) except -1:
    cdef Job job
    job.kernel, job.span, job.is_reduction, job.backwards = kernel, span, False, backwards
    job.whole.out, job.whole.grad, job.whole.positions = data(out), data(grad), NULL
    return run(&job, x, cost)


cdef int reduce_along(ColumnKernel kernel, Span span, ndarray out, ndarray positions, ndarray x, double cost) except -1:
    cdef Job job
    job.kernel, job.span, job.is_reduction, job.backwards = kernel, span, True, False
    job.whole.out, job.whole.grad, job.whole.positions = data(out), NULL, indices(positions)
    return run(&job, x, cost)
