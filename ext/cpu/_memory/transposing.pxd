from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels


cdef enum:
    MAX_AXES = 8

cdef struct Axis:
    ptrdiff_t size, target_step, source_step  # Steps count elements.

# List the axes of two aligned arrays of one shape, joining those that both cross in one stride. Returns their number.
cdef int merge_axes(ndarray target, ndarray source, Axis* axes) noexcept

# Kernels that only move elements serve any type of a float's size. NULL for other sizes.
cdef const Kernels* kernels_to_move(ptrdiff_t itemsize) except? NULL

# target[...] = source, if each is contiguous along a different axis. They have one shape and dtype, and no overlap.
cdef bint tried_transposing(ndarray target, ndarray source) except -1
