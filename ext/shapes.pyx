"""The shapes seen lately. A model has few, and making a tuple costs as much as a small kernel."""
cimport numpy as cnp
from libc.string cimport memcpy

cnp.import_array()

cdef enum:
    SLOTS = 512
    MAX_DIMENSIONS = 6

# Guarded by the GIL.
cdef list tuples = [()] * SLOTS
cdef cnp.npy_intp sizes[SLOTS][MAX_DIMENSIONS]


cdef tuple shared_shape(object array):
    if not cnp.PyArray_CheckExact(array) or cnp.PyArray_NDIM(array) > MAX_DIMENSIONS:
        return array.shape
    cdef cnp.npy_intp* dims = cnp.PyArray_DIMS(array)
    cdef int axis, ndim = cnp.PyArray_NDIM(array)
    cdef unsigned long long mixed = ndim
    if ndim == 0:
        return ()
    for axis in range(ndim):
        mixed = (mixed + dims[axis]) * 0x9E3779B97F4A7C15ULL
    cdef Py_ssize_t slot = (mixed >> 40) % SLOTS
    cdef tuple shape = <tuple>tuples[slot]
    if len(shape) == ndim:
        for axis in range(ndim):
            if sizes[slot][axis] != dims[axis]:
                break
        else:
            return shape
    shape = array.shape
    tuples[slot] = shape
    memcpy(sizes[slot], dims, ndim * sizeof(cnp.npy_intp))
    return shape


cdef object with_shape(object array, tuple shape):
    cdef tuple own = shared_shape(array)
    return array if own is shape or own == shape else array.reshape(shape)


def may_repeat(array):
    """Whether the strides let `array` show one element in several places. No slice or transpose of a plain one does."""
    extent = array.itemsize
    for step, size in sorted(zip([max(step, -step) for step in array.strides], array.shape)):
        if size > 1 and step < extent:
            return array.size > 0
        extent += step * max(size - 1, 0)
    return False


def own_view(cnp.ndarray array not None):
    """A plain view of a user's array, whose shape they cannot change. Read-only if a write would land twice."""
    view = array.view(cnp.ndarray)
    if not cnp.PyArray_ISONESEGMENT(array) and may_repeat(array):
        view.flags.writeable = False
    return view
