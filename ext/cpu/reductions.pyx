"""Sums over axes."""
cimport numpy as cnp
from numpy cimport ndarray

from math import prod

import numpy

from pydl._core.cpu.gemm import column_sums

cnp.import_array()

# NumPy sums pairwise only along contiguous memory. Elsewhere its error grows with the number of terms.
cdef enum:
    MAX_TERMS_IN_TURN = 256


def sum(ndarray x not None, tuple axes):
    """The sum over `axes`, which are ascending and stay in the result with size 1."""
    shape, accumulator = (<object>x).shape, x.dtype
    cdef Py_ssize_t count = len(axes)
    if count > 0 and x.dtype.kind == "f":
        if axes[-1] == count - 1 and prod(shape[count:]) > 1:
            matrix = x.reshape(prod(shape[:count]), prod(shape[count:]))
            return column_sums(matrix).reshape((1,) * count + shape[count:])
        is_pairwise = axes[0] == len(shape) - count and cnp.PyArray_ISCARRAY_RO(x)
        if not is_pairwise and prod([shape[axis] for axis in axes]) > <int>MAX_TERMS_IN_TURN:
            accumulator = numpy.float64
    with numpy.errstate(all="ignore"):
        return numpy.asarray(numpy.add.reduce(x, axes, accumulator, keepdims=True), x.dtype, "C")
