"""Choosing between two arrays by a mask, without a branch for the processor to mispredict."""
cimport numpy as cnp
from libc.stdint cimport uint8_t, uint32_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.runtime cimport run_spans
from pydl._core.cpu.memory cimport aligned, data, empty, length, shape_of
from pydl._core.tensor.shapes cimport MAX_DIMENSIONS

import numpy

cnp.import_array()

cdef enum:
    OPERANDS = 3  # The mask, the values where it holds, and the others.
    MIN_SIZE = 1024  # Below this, NumPy has finished before the operands have been described.


cdef extern from * nogil:
    """
    /* Steps are in bytes. The constant ones of the three common cases let the compiler vectorise. */
    #define SELECT_WORDS(mask_step, yes_step, no_step)                                    \\
        for (ptrdiff_t i = 0; i < size; i++) {                                            \\
            const uint32_t keep = -(uint32_t)(mask[i * mask_step] != 0);                  \\
            out[i] = (*(const uint32_t *)(yes + i * yes_step) & keep) |                   \\
                     (*(const uint32_t *)(no + i * no_step) & ~keep);                     \\
        }
    #if defined(__GNUC__) && !defined(__clang__)
    __attribute__((optimize("tree-vectorize", "vect-cost-model=dynamic")))
    #endif
    static void select_words(ptrdiff_t size, uint32_t *restrict out, const uint8_t *mask, const char *yes,
                             const char *no, const ptrdiff_t *steps) {
        const ptrdiff_t m = steps[0], y = steps[1], n = steps[2];
        if (m == 1 && y == 0 && n == 4) SELECT_WORDS(1, 0, 4)
        else if (m == 1 && y == 4 && n == 0) SELECT_WORDS(1, 4, 0)
        else if (m == 1 && y == 4 && n == 4) SELECT_WORDS(1, 4, 4)
        else SELECT_WORDS(m, y, n)
    }
    """
    void select_words(ptrdiff_t, uint32_t*, const uint8_t*, const char*, const char*, const ptrdiff_t*)


cdef struct Selection:
    int ndim
    uint32_t* out
    char* starts[OPERANDS]
    ptrdiff_t sizes[MAX_DIMENSIONS]
    ptrdiff_t steps[MAX_DIMENSIONS][OPERANDS]


cdef void select_rows(void* context, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Selection* job = <Selection*>context
    cdef ptrdiff_t row, rest, width = job.sizes[job.ndim - 1]
    cdef int axis, operand
    cdef char* at[OPERANDS]
    for row in range(start, stop):
        at, rest = job.starts, row
        for axis in range(job.ndim - 2, -1, -1):
            for operand in range(<int>OPERANDS):
                at[operand] += rest % job.sizes[axis] * job.steps[axis][operand]
            rest //= job.sizes[axis]
        select_words(width, job.out + row * width, <uint8_t*>at[0], at[1], at[2], job.steps[job.ndim - 1])


def select(ndarray mask not None, ndarray yes, ndarray no):
    """`yes` where `mask` holds and else `no`, with broadcasting. They have one dtype; either may be None for 0."""
    yes = numpy.zeros((), no.dtype) if yes is None else yes
    no = numpy.zeros((), yes.dtype) if no is None else no
    if cnp.PyArray_ITEMSIZE(yes) != 4 or max(mask.size, yes.size, no.size) < MIN_SIZE:
        return numpy.where(mask, yes, no)
    cdef ndarray out = empty(numpy.broadcast_shapes(shape_of(mask), shape_of(yes), shape_of(no)), yes.dtype)
    operands = [numpy.broadcast_to(aligned(array), shape_of(out)) for array in (mask, yes, no)]
    cdef Selection job
    job.ndim, job.out = cnp.PyArray_NDIM(out), <uint32_t*>data(out)
    for operand, array in enumerate(operands):
        job.starts[operand] = data(array)
        for axis in range(job.ndim):
            job.sizes[axis], job.steps[axis][operand] = length(out, axis), cnp.PyArray_STRIDE(array, axis)
    run_spans(select_rows, &job, cnp.PyArray_SIZE(out) // max(job.sizes[job.ndim - 1], 1), cnp.PyArray_SIZE(out))
    return out
