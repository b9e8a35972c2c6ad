"""Large copies on the pool. One thread alone would be slower, and would leave all the data in its own cache."""
cimport numpy as cnp
from libc.string cimport memcpy

from pydl._core.cpu._memory.transposing cimport MAX_AXES, Axis, kernels_to_move, merge_axes, tried_transposing
from pydl._core.cpu._runtime.float_mode cimport keep_denormals, set_float_mode
from pydl._core.cpu._runtime.native cimport Kernels
from pydl._core.cpu._runtime.runtime cimport kernels_for, run_spans

import numpy

cnp.import_array()


cdef extern from "moving.h" nogil:
    ctypedef enum ElementType:
        AS_BOOL, AS_UINT8, AS_INT8, AS_INT16, AS_INT32, AS_INT64, AS_FLOAT32

    ctypedef struct MovingKernels:
        void (*copy)(ptrdiff_t, void*, ptrdiff_t, const void*, ptrdiff_t) noexcept nogil
        void (*convert)(ptrdiff_t, void*, const void*, ElementType) noexcept nogil
        bint (*narrow)(ptrdiff_t, void*, const void*, ElementType) noexcept nogil

    const MovingKernels* moving_kernels(const Kernels* shared)


cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    void atomic_store(atomic_int* flag, int value)


cdef enum:
    SHORTEST_RUN = 64  # Bytes.
    SMALLEST_TRANSPOSED = 2 << 10

cdef dict ELEMENT_TYPES = {
    numpy.dtype("bool"): AS_BOOL,
    numpy.dtype("uint8"): AS_UINT8,
    numpy.dtype("int8"): AS_INT8,
    numpy.dtype("int16"): AS_INT16,
    numpy.dtype("int32"): AS_INT32,
    numpy.dtype("int64"): AS_INT64,
    numpy.dtype("float32"): AS_FLOAT32,
}


# Runs of elements along axes[last].
cdef struct Runs:
    const MovingKernels* kernels  # NULL if a run is contiguous on both sides.
    char* target
    const char* source
    ptrdiff_t itemsize
    int last
    Axis axes[MAX_AXES]


cdef void copy_runs(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Runs* runs = <Runs*>job
    cdef const Axis* axes = &runs.axes[0]
    cdef ptrdiff_t position[MAX_AXES]
    cdef ptrdiff_t size, rest = start, to = 0, at = 0, itemsize = runs.itemsize
    cdef int axis
    for axis in range(runs.last, -1, -1):
        position[axis], rest = rest % axes[axis].size, rest // axes[axis].size
        to += position[axis] * axes[axis].target_step
        at += position[axis] * axes[axis].source_step
    while start < stop:
        axis = runs.last
        size = min(axes[axis].size - position[axis], stop - start)
        target, source = runs.target + to * itemsize, runs.source + at * itemsize
        if runs.kernels == NULL:
            memcpy(target, source, size * itemsize)
        else:
            runs.kernels.copy(size, target, axes[axis].target_step, source, axes[axis].source_step)
        start, position[axis] = start + size, position[axis] + size
        to, at = to + size * axes[axis].target_step, at + size * axes[axis].source_step
        while axis > 0 and position[axis] == axes[axis].size:
            to += axes[axis - 1].target_step - position[axis] * axes[axis].target_step
            at += axes[axis - 1].source_step - position[axis] * axes[axis].source_step
            position[axis], axis = 0, axis - 1
            position[axis] += 1


cdef bint tried_runs(ndarray target, ndarray source) except -1:
    if cnp.PyArray_NDIM(target) > MAX_AXES or not (cnp.PyArray_ISALIGNED(target) and cnp.PyArray_ISALIGNED(source)):
        return False
    cdef Runs runs
    runs.kernels, runs.target, runs.source = NULL, cnp.PyArray_BYTES(target), cnp.PyArray_BYTES(source)
    runs.itemsize, runs.last = cnp.PyArray_ITEMSIZE(target), merge_axes(target, source, runs.axes) - 1
    cdef Axis run = runs.axes[runs.last]
    if run.size * runs.itemsize < SHORTEST_RUN:
        return False
    if run.target_step != 1 or run.source_step != 1:
        shared = kernels_to_move(runs.itemsize)
        if shared == NULL:
            return False
        runs.kernels = moving_kernels(shared)
    run_spans(copy_runs, &runs, cnp.PyArray_SIZE(target), cnp.PyArray_NBYTES(target) / 6.0)
    return True


cdef struct Conversion:
    const MovingKernels* kernels
    char* target
    const char* source
    ptrdiff_t target_itemsize, source_itemsize
    ElementType type
    bint is_narrowing
    atomic_int has_failed


cdef void convert_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Conversion* c = <Conversion*>job
    target, source = c.target + start * c.target_itemsize, c.source + start * c.source_itemsize
    mode = keep_denormals()
    if not c.is_narrowing:
        c.kernels.convert(stop - start, target, source, c.type)
    elif not c.kernels.narrow(stop - start, target, source, c.type):
        atomic_store(&c.has_failed, True)
    set_float_mode(mode)


cdef bint tried_converting(ndarray target, ndarray source) except -1:
    """What an integer cannot hold is left to NumPy, whose answer depends on the processor."""
    cdef Conversion job
    job.is_narrowing = cnp.PyArray_TYPE(source) == cnp.NPY_FLOAT64 or not cnp.PyArray_ISFLOAT(target)
    wide, other = (source, target) if job.is_narrowing else (target, source)
    if not (cnp.PyArray_ISCARRAY(target) and cnp.PyArray_ISCARRAY_RO(source) and other.dtype in ELEMENT_TYPES):
        return False
    if cnp.PyArray_TYPE(wide) not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        return False
    job.kernels, job.type, job.has_failed = moving_kernels(kernels_for(wide)), ELEMENT_TYPES[other.dtype], False
    job.target, job.target_itemsize = cnp.PyArray_BYTES(target), cnp.PyArray_ITEMSIZE(target)
    job.source, job.source_itemsize = cnp.PyArray_BYTES(source), cnp.PyArray_ITEMSIZE(source)
    run_spans(convert_span, &job, cnp.PyArray_SIZE(target), cnp.PyArray_NBYTES(wide) / 6.0)
    return not job.has_failed


cdef int copy_into(ndarray target, ndarray source) except -1:
    cdef ptrdiff_t total = max(cnp.PyArray_NBYTES(target), cnp.PyArray_NBYTES(source))
    cdef bint is_alike = target.descr is source.descr
    if total >= SMALLEST_TRANSPOSED and cnp.PyArray_SAMESHAPE(target, source):
        if is_alike and tried_transposing(target, source):
            return 0
        if total >= SMALLEST_SHARED and (tried_runs(target, source) if is_alike else tried_converting(target, source)):
            return 0
    return cnp.PyArray_CopyInto(target, source)
