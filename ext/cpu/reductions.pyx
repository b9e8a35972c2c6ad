"""Sums over axes."""
cimport numpy as cnp
from numpy cimport ndarray

from math import prod

import numpy

from pydl._core.cpu.gemm import column_sums

cnp.import_array()


def sum(ndarray x not None, tuple axes):
    """The sum over `axes`, which are ascending and stay in the result with size 1."""
    shape = (<object>x).shape
    cdef Py_ssize_t count = len(axes)
    if 0 < count < len(shape) and axes[-1] == count - 1 and x.dtype.kind == "f":
        width = prod(shape[count:])
        if width > 1:  # NumPy adds rows one after another, so its error grows with their number.
            return column_sums(x.reshape(prod(shape[:count]), width)).reshape((1,) * count + shape[count:])
    with numpy.errstate(all="ignore"):
        return numpy.asarray(numpy.add.reduce(x, axes, x.dtype, keepdims=True))
