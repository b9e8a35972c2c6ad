"""Copies that exchange the innermost axis for another, square by square."""
cimport numpy as cnp

from pydl._core.cpu._runtime.columns cimport ColumnKernels, column_kernels
from pydl._core.cpu._runtime.runtime cimport ceil_divide, even_part, kernels_for, run_spans

import numpy

cnp.import_array()

cdef enum:
    BLOCK_SIDE = 64

cdef dict FLOATS = {4: numpy.empty(0, "float32"), 8: numpy.empty(0, "float64")}


cdef const Kernels* kernels_to_move(ptrdiff_t itemsize) except? NULL:
    floats = FLOATS.get(itemsize)
    if floats is None:
        return NULL
    return kernels_for(floats)


cdef struct Job:
    const ColumnKernels* kernels
    char* target
    const char* source
    ptrdiff_t itemsize
    Axis down, across  # The target is contiguous along the first, and the source along the second.
    ptrdiff_t rows, columns  # A block's length along each.
    int other_count
    Axis others[MAX_AXES]


cdef void copy_blocks(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t index, rest, row, column, to, at
    cdef ptrdiff_t down = ceil_divide(job.down.size, job.rows), across = ceil_divide(job.across.size, job.columns)
    cdef int axis
    for index in range(start, stop):
        row, column, rest = index % down * job.rows, index // down % across * job.columns, index // (down * across)
        to, at = column * job.across.target_step + row, row * job.down.source_step + column
        for axis in range(job.other_count - 1, -1, -1):
            to += rest % job.others[axis].size * job.others[axis].target_step
            at += rest % job.others[axis].size * job.others[axis].source_step
            rest //= job.others[axis].size
        job.kernels.transpose(
            job.target + to * job.itemsize, job.across.target_step, job.source + at * job.itemsize,
            job.down.source_step, min(job.rows, job.down.size - row), min(job.columns, job.across.size - column),
        )


cdef int merge_axes(ndarray target, ndarray source, Axis* axes) noexcept:
    cdef int index, count = 0
    cdef ptrdiff_t itemsize = cnp.PyArray_ITEMSIZE(target)
    cdef Axis axis
    for index in range(cnp.PyArray_NDIM(target)):
        axis.size, axis.target_step = cnp.PyArray_DIM(target, index), cnp.PyArray_STRIDE(target, index) // itemsize
        axis.source_step = cnp.PyArray_STRIDE(source, index) // itemsize
        if axis.size == 1:
            continue
        if count > 0 and axes[count - 1].target_step == axis.size * axis.target_step and (
            axes[count - 1].source_step == axis.size * axis.source_step
        ):
            count -= 1
            axis.size *= axes[count].size
        axes[count], count = axis, count + 1
    return count


cdef bint tried_transposing(ndarray target, ndarray source) except -1:
    cdef Job job
    job.itemsize = cnp.PyArray_ITEMSIZE(target)
    cdef const Kernels* shared = kernels_to_move(job.itemsize)
    if shared == NULL or cnp.PyArray_NDIM(target) > MAX_AXES:
        return False
    if not (cnp.PyArray_ISALIGNED(target) and cnp.PyArray_ISALIGNED(source)):
        return False
    cdef int axis, last = merge_axes(target, source, job.others) - 1, across = last
    while across >= 0 and job.others[across].source_step != 1:
        across -= 1
    if not 0 <= across < last or job.others[last].target_step != 1:
        return False
    job.down, job.across, job.other_count = job.others[last], job.others[across], last - 1
    for axis in range(across, job.other_count):
        job.others[axis] = job.others[axis + 1]
    job.kernels = column_kernels(shared)
    job.target, job.source = cnp.PyArray_BYTES(target), cnp.PyArray_BYTES(source)
    # Where one side is short, the other makes up a block's area.
    job.rows = even_part(job.down.size, BLOCK_SIDE * max(1, BLOCK_SIDE // job.across.size), BLOCK_SIDE // 4)
    job.columns = even_part(job.across.size, BLOCK_SIDE * max(1, BLOCK_SIDE // job.down.size), BLOCK_SIDE // 4)
    cdef ptrdiff_t size = cnp.PyArray_SIZE(target), matrices = size // (job.down.size * job.across.size)
    cdef ptrdiff_t blocks = ceil_divide(job.down.size, job.rows) * ceil_divide(job.across.size, job.columns)
    run_spans(copy_blocks, &job, matrices * blocks, size + 50.0 * matrices)
    return True
