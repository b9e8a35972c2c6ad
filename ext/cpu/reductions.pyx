"""Sums over axes."""
cimport cython
cimport numpy as cnp
from numpy cimport ndarray

from pydl._core.cpu.memory cimport data, empty
from pydl._core.shapes cimport shared_shape, with_shape

from math import prod

import numpy

from pydl._core.cpu.gemm import column_sums

cnp.import_array()

# NumPy sums pairwise only along contiguous memory. Elsewhere its error grows with the number of terms.
cdef enum:
    MAX_TERMS_IN_TURN = 256
    FEW_TERMS = 1 << 13  # Up to here, NumPy takes longer to start than a plain loop takes to finish.


cdef void sum_rows(cython.floating* sums, const cython.floating* values, ptrdiff_t rows, ptrdiff_t width) noexcept:
    cdef double a, b, c, d
    cdef ptrdiff_t row, i
    for row in range(rows):
        a = b = c = d = 0
        for i in range(0, width - 3, 4):
            a, b, c, d = a + values[i], b + values[i + 1], c + values[i + 2], d + values[i + 3]
        for i in range(width - width % 4, width):
            a += values[i]
        sums[row] = <cython.floating>((a + b) + (c + d))
        values += width


cdef ndarray last_axes_sum(ndarray x, tuple kept_shape):
    cdef ndarray sums = empty(kept_shape, x.descr)
    cdef ptrdiff_t rows = cnp.PyArray_SIZE(sums), width = cnp.PyArray_SIZE(x) // max(rows, 1)
    if cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT32:
        sum_rows[float](<float*>data(sums), <float*>data(x), rows, width)
    else:
        sum_rows[double](<double*>data(sums), <double*>data(x), rows, width)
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
        is_pairwise = axes[0] == len(shape) - count and cnp.PyArray_ISCARRAY_RO(x)
        if is_pairwise and cnp.PyArray_SIZE(x) <= FEW_TERMS:
            return last_axes_sum(x, shape[:-count] + (1,) * count)
        if not is_pairwise and prod([shape[axis] for axis in axes]) > <int>MAX_TERMS_IN_TURN:
            accumulator = numpy.float64
    with numpy.errstate(all="ignore"):
        return numpy.asarray(numpy.add.reduce(x, axes, accumulator, keepdims=True), x.dtype, "C")
