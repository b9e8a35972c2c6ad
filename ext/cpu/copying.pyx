"""Large copies on the pool. One thread alone would be slower, and would leave all the data in its own cache."""
cimport numpy as cnp
from libc.string cimport memcpy

from pydl._core.cpu.runtime cimport run_spans
from pydl._core.cpu.transposing cimport tried_transposing

cnp.import_array()

cdef enum:
    MAX_AXES = 8
    SHORTEST_RUN = 64  # Bytes.
    SMALLEST_TRANSPOSED = 2 << 10
    SMALLEST_SHARED = 256 << 10


# Runs of bytes that are contiguous on both sides, along `axes` outer dimensions.
cdef struct Runs:
    char* target
    const char* source
    ptrdiff_t size
    int axes
    const cnp.npy_intp* counts
    const cnp.npy_intp* target_strides
    const cnp.npy_intp* source_strides


cdef void copy_bytes(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Runs* runs = <Runs*>job
    cdef ptrdiff_t position[MAX_AXES]
    cdef ptrdiff_t size, run = start // runs.size, skipped = start % runs.size, to = 0, at = 0
    cdef int axis
    for axis in range(runs.axes - 1, -1, -1):
        position[axis], run = run % runs.counts[axis], run // runs.counts[axis]
        to += position[axis] * runs.target_strides[axis]
        at += position[axis] * runs.source_strides[axis]
    while start < stop:
        size = min(runs.size - skipped, stop - start)
        memcpy(runs.target + to + skipped, runs.source + at + skipped, size)
        start, skipped = start + size, 0
        for axis in range(runs.axes - 1, -1, -1):
            position[axis] += 1
            to, at = to + runs.target_strides[axis], at + runs.source_strides[axis]
            if position[axis] < runs.counts[axis]:
                break
            position[axis] = 0
            to -= runs.counts[axis] * runs.target_strides[axis]
            at -= runs.counts[axis] * runs.source_strides[axis]


cdef int copy_into(ndarray target, ndarray source) except -1:
    cdef ptrdiff_t total = cnp.PyArray_NBYTES(target)
    cdef bint is_alike = target.descr is source.descr and cnp.PyArray_SAMESHAPE(target, source)
    if is_alike and total >= SMALLEST_TRANSPOSED and tried_transposing(target, source):
        return 0
    if total < SMALLEST_SHARED or not is_alike:
        return cnp.PyArray_CopyInto(target, source)
    cdef Runs runs
    runs.target, runs.source = cnp.PyArray_BYTES(target), cnp.PyArray_BYTES(source)
    runs.size, runs.axes, runs.counts = cnp.PyArray_ITEMSIZE(target), cnp.PyArray_NDIM(target), cnp.PyArray_DIMS(target)
    runs.target_strides, runs.source_strides = cnp.PyArray_STRIDES(target), cnp.PyArray_STRIDES(source)
    while runs.axes > 0 and (
        runs.counts[runs.axes - 1] == 1
        or runs.target_strides[runs.axes - 1] == runs.source_strides[runs.axes - 1] == runs.size
    ):
        runs.axes -= 1
        runs.size *= runs.counts[runs.axes]
    if runs.size < SHORTEST_RUN or runs.axes > MAX_AXES:
        return cnp.PyArray_CopyInto(target, source)
    return run_spans(copy_bytes, &runs, total, total / 6.0)
