"""Pooling and interpolation of the last two axes.

`rows` and `columns` are each (starts, sources, weights): output o reads the inputs sources[starts[o] : starts[o + 1]],
which ascend. All three are contiguous; the first two are int64 and the last is float64.
"""
cimport numpy as cnp
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, Task
from pydl._core.cpu._runtime.runtime cimport SpanTask, ceil_divide, even_part, kernels_for, run_spans
from pydl._core.cpu._runtime.workspace cimport run_with_workspace, tasks_for
from pydl._core.cpu.memory cimport contiguous, data, empty, indices, length, shape_of

import numpy

cnp.import_array()


cdef extern from "pooling.h" nogil:
    ctypedef struct Taps:
        ptrdiff_t size, outputs
        int64_t* starts
        int64_t* sources
        double* weights

    ctypedef struct Pooling:
        ptrdiff_t planes, band, bands
        Taps y, x
        char* input
        char* output
        char* places

    ctypedef struct PoolingKernels:
        ptrdiff_t lanes
        Task maximum, resample
        SpanTask scatter

    const PoolingKernels* pooling_kernels(const Kernels* shared)
    void rows_read(const Taps* y, ptrdiff_t first, ptrdiff_t stop, ptrdiff_t* low, ptrdiff_t* high)


cdef enum:
    BAND_BYTES = 32 * 1024  # A task's input and output stay near the first cache.

PLACE_TYPES = {4: numpy.dtype("int32"), 8: numpy.dtype("int64")}


cdef Taps taps_of(ptrdiff_t size, tuple table) except *:
    return Taps(size, length(table[0], 0) - 1, indices(table[0]), indices(table[1]), <double*>data(table[2]))


cdef tuple pooled(bint is_maximum, ndarray planes, tuple rows, tuple columns, bint with_places):
    cdef const PoolingKernels* kernels = pooling_kernels(kernels_for(planes))
    planes = contiguous(planes)
    cdef Pooling p
    p.y, p.x = taps_of(length(planes, 2), rows), taps_of(length(planes, 3), columns)
    shape = (*shape_of(planes)[:2], p.y.outputs, p.x.outputs)
    cdef ndarray result = empty(shape, planes.dtype)
    cdef ndarray places = empty(shape, PLACE_TYPES[planes.itemsize]) if with_places else None
    if not result.size:
        return result, places
    p.planes = length(planes, 0) * length(planes, 1)
    p.input, p.output, p.places = data(planes), data(result), data(places)

    cdef ptrdiff_t vector = kernels.lanes * planes.itemsize, blocks = ceil_divide(p.planes, kernels.lanes)
    cdef double cost = planes.size + result.size + <double>blocks * len(rows[1]) * len(columns[1])
    cdef ptrdiff_t row_bytes = (p.y.size * p.x.size // p.y.outputs + p.x.outputs) * vector
    p.band = even_part(p.y.outputs, min(BAND_BYTES // row_bytes, ceil_divide(p.y.outputs * blocks, tasks_for(cost))), 1)
    p.bands = ceil_divide(p.y.outputs, p.band)
    cdef ptrdiff_t band, low, high, tallest = 0
    for band in range(p.bands):
        rows_read(&p.y, band * p.band, min((band + 1) * p.band, p.y.outputs), &low, &high)
        tallest = max(tallest, high - low)
    cdef double size = ((tallest + 1.0) * p.x.size + 2.0 * p.band * p.x.outputs) * vector
    run_with_workspace(kernels.maximum if is_maximum else kernels.resample, &p, blocks * p.bands, cost, size)
    return result, places


def resample(ndarray planes not None, tuple rows, tuple columns):
    """Each output is the sum of its window, weighted by row and by column."""
    return pooled(False, planes, rows, columns, False)[0]


def maximum(ndarray planes not None, tuple rows, tuple columns, bint with_places):
    """Each window's maximum, and None or its index in the plane: an integer as wide as a value, -1 if there is none."""
    return pooled(True, planes, rows, columns, with_places)


def scatter(ndarray values not None, ndarray places not None, tuple size):
    """Planes of zeros of `size`, with each of `values` added at the place that `maximum` gave."""
    values = contiguous(values)
    cdef ndarray result = empty((*shape_of(values)[:2], *size), values.dtype)
    cdef Pooling p
    p.y.size, p.x.size = size
    p.y.outputs, p.x.outputs = shape_of(values)[2:]
    p.input, p.output, p.places = data(result), data(values), data(places)
    cost = result.size / 4 + 2 * values.size
    run_spans(pooling_kernels(kernels_for(values)).scatter, &p, length(values, 0) * length(values, 1), cost)
    return result
