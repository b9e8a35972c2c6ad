"""Sums over axes."""
cimport numpy as cnp
from numpy cimport ndarray

from pydl._core.cpu.memory cimport data, empty
from pydl._core.cpu.native cimport Kernels, write_real
from pydl._core.cpu.runtime cimport kernels_for, run_spans
from pydl._core.shapes cimport shared_shape, with_shape

from math import prod

import numpy

from pydl._core.cpu.gemm import column_sums

cnp.import_array()

# NumPy sums pairwise only along contiguous memory. Elsewhere its error grows with the number of terms.
cdef enum:
    MAX_TERMS_IN_TURN = 256


cdef struct Rows:
    const Kernels* kernels
    char* values
    char* sums
    ptrdiff_t width


cdef void sum_rows(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Rows* rows = <Rows*>job
    cdef ptrdiff_t row, row_bytes = rows.width * rows.kernels.itemsize
    for row in range(start, stop):
        write_real(rows.kernels, rows.sums, row, rows.kernels.sum(rows.width, rows.values + row * row_bytes))


cdef ndarray last_axes_sum(ndarray x, tuple kept_shape):
    cdef ndarray sums = empty(kept_shape, x.descr)
    cdef ptrdiff_t count = cnp.PyArray_SIZE(sums)
    cdef Rows rows = Rows(kernels_for(x), data(x), data(sums), cnp.PyArray_SIZE(x) // max(count, 1))
    run_spans(sum_rows, &rows, count, count * (rows.width / 4.0 + 10))
    return sums


def sum(ndarray x not None, tuple axes):
    """The sum over `axes`, which are ascending and stay in the result with size 1."""
    cdef object accumulator = x.descr
    cdef tuple shape = shared_shape(x)
    cdef Py_ssize_t width, count = len(axes)
    if count > 0 and cnp.PyArray_ISFLOAT(x):
        width = cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(x) + count, len(shape) - count)
        if axes[-1] == count - 1 and width > 1:
            matrix = with_shape(x, (cnp.PyArray_SIZE(x) // width, width))
            return column_sums(matrix).reshape((1,) * count + shape[count:])
        if axes[0] == len(shape) - count and cnp.PyArray_ISCARRAY_RO(x):
            return last_axes_sum(x, shape[:-count] + (1,) * count)
        if prod([shape[axis] for axis in axes]) > <int>MAX_TERMS_IN_TURN:
            accumulator = numpy.float64
    with numpy.errstate(all="ignore"):
        return numpy.asarray(numpy.add.reduce(x, axes, accumulator, keepdims=True), x.dtype, "C")
