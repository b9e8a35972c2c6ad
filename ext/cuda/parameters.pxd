from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

cdef enum:
    VIEW_DIMENSIONS = 8  # MAX_DIMENSIONS in common.cuh, whose View and Ints have these layouts.

cdef enum Form:
    NUMBER, INTS, POINTER, VIEW, FLAT, SPREAD


cdef struct View:
    size_t data
    int64_t ndim
    int64_t size[VIEW_DIMENSIONS]
    int64_t step[VIEW_DIMENSIONS]


# One argument, as the kernel reads it.
cdef union Slot:
    View view
    int64_t integers[VIEW_DIMENSIONS]
    size_t address
    int32_t narrow
    uint64_t bits
    uint8_t flag
    float single
    double wide


cdef class Parameter:
    cdef readonly str name
    cdef Form form
    cdef object dtype  # None for T.
    cdef Py_UCS4 letter  # The dtype's.

    # `real` is the dtype of T, and `shape` that of the last Flat argument. Returns the `shape` for the next parameter.
    cdef tuple fill(self, Slot* slot, object value, object real, tuple shape)
