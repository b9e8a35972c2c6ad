"""Choosing between two arrays by a mask, without a branch for the processor to mispredict."""
cimport numpy as cnp
from numpy cimport ndarray

from pydl._core.cpu.memory cimport aligned, empty
from pydl._core.cpu.pointwise cimport Loop, loop_into

import numpy

cnp.import_array()

cdef enum:
    MIN_SIZE = 1024  # Below this, NumPy has finished before the operands have been described.


cdef extern from * nogil:
    """
    #if defined(__GNUC__) && !defined(__clang__)
    #define VECTORISED __attribute__((optimize("tree-vectorize", "vect-cost-model=dynamic")))
    #else
    #define VECTORISED
    #endif
    #define SELECT(Word, mask_step, yes_step, no_step)                                                           \\
        for (npy_intp i = 0; i < size; i++) {                                                                    \\
            const Word keep = -(Word)(mask[i * mask_step] != 0);                                                 \\
            out[i] = (*(const Word *)(yes + i * yes_step) & keep) | (*(const Word *)(no + i * no_step) & ~keep); \\
        }
    /* The result is contiguous. The constant steps of the three common cases let the compiler vectorise. */
    #define DEFINE_SELECT(name, Word)                                                                         \\
        VECTORISED static void name(char **at, const npy_intp *length, const npy_intp *steps, void *unused) { \\
            const char *mask = at[0], *yes = at[1], *no = at[2];                                              \\
            Word *restrict out = (Word *)at[3];                                                               \\
            const npy_intp size = *length, m = steps[0], y = steps[1], n = steps[2], w = sizeof(Word);        \\
            if (m == 1 && y == 0 && n == w) SELECT(Word, 1, 0, w)                                             \\
            else if (m == 1 && y == w && n == 0) SELECT(Word, 1, w, 0)                                        \\
            else if (m == 1 && y == w && n == w) SELECT(Word, 1, w, w)                                        \\
            else SELECT(Word, m, y, n)                                                                        \\
        }
    DEFINE_SELECT(select_32, uint32_t)
    DEFINE_SELECT(select_64, uint64_t)
    """
    void select_32(char**, const cnp.npy_intp*, const cnp.npy_intp*, void*) noexcept
    void select_64(char**, const cnp.npy_intp*, const cnp.npy_intp*, void*) noexcept


def select(ndarray mask not None, ndarray yes, ndarray no):
    """`yes` where `mask` holds and else `no`, with broadcasting. They have one dtype; either may be None for 0."""
    yes = numpy.zeros((), no.dtype) if yes is None else yes
    no = numpy.zeros((), yes.dtype) if no is None else no
    cdef ptrdiff_t itemsize = cnp.PyArray_ITEMSIZE(yes)
    if itemsize < 4 or max(mask.size, yes.size, no.size) < MIN_SIZE:
        return numpy.where(mask, yes, no)
    if itemsize == 8 and not (mask.flags.c_contiguous and yes.flags.c_contiguous and no.flags.c_contiguous):
        return numpy.where(mask, yes, no)  # Whose result follows their layout.
    cdef ndarray out = empty(cnp.PyArray_MultiIterNew3(mask, yes, no).shape, yes.dtype)
    cdef Loop loop = select_32 if itemsize == 4 else select_64
    loop_into(out, loop, mask, aligned(yes), aligned(no), itemsize / 4.0)
    return out
