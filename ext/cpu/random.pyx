"""Large draws. They are the same for every instruction set and thread count."""
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels
from pydl._core.cpu._runtime.runtime cimport ceil_divide, kernels_for, run_spans
from pydl._core.cpu.memory cimport data, empty

import numpy

cnp.import_array()


cdef extern from "random.h" nogil:
    enum: RANDOM_GROUP

    ctypedef void (*Draw)(float*, uint64_t, uint64_t, ptrdiff_t) noexcept nogil

    ctypedef struct RandomKernels:
        Draw uniform, normal

    const RandomKernels* random_kernels(const Kernels* shared)


cdef struct Job:
    Draw draw
    float* out
    ptrdiff_t size
    uint64_t key


cdef void draw_groups(void* shared, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>shared
    cdef ptrdiff_t whole = min(stop, job.size // <ptrdiff_t>RANDOM_GROUP)
    job.draw(job.out + start * RANDOM_GROUP, job.key, start, whole - start)
    if whole < stop:
        job.draw(<float*>scratch, job.key, whole, 1)
        memcpy(job.out + whole * RANDOM_GROUP, scratch, (job.size - whole * RANDOM_GROUP) * sizeof(float))


def draw(tuple shape not None, uint64_t key, bint is_normal):
    """float32 numbers: standard normal, or else uniform on [0, 1)."""
    cdef ndarray out = empty(shape, numpy.dtype(numpy.float32))
    cdef const RandomKernels* kernels = random_kernels(kernels_for(out))
    cdef Job job
    job.draw = kernels.normal if is_normal else kernels.uniform
    job.out, job.size, job.key = <float*>data(out), cnp.PyArray_SIZE(out), key
    run_spans(draw_groups, &job, ceil_divide(job.size, RANDOM_GROUP), 3.0 * job.size)
    return out


def draw_doubles(tuple shape not None, source, bint is_normal):
    """The same in float64, straight from the NumPy generator `source`."""
    out = empty(shape, numpy.dtype(numpy.float64))
    return source.standard_normal(out=out) if is_normal else source.random(out=out)
