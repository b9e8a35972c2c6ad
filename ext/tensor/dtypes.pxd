cimport cython


cdef enum Kind:  # In order of promotion.
    BOOLEAN, INTEGER, FLOATING


@cython.final
cdef class dtype:
    cdef str name
    cdef Kind kind
    cdef object numpy


# The dtype of a NumPy or CuPy array. Raises if pydl has no such dtype.
cdef dtype dtype_of(object array)

# `requested`, checked, or `default` if it is None.
cdef dtype chosen_dtype(str op, object requested, dtype default)

# The dtype that a Python or NumPy number stands for, or None for anything else.
cdef dtype dtype_of_number(object value)

cpdef dtype promote_types(dtype type1, dtype type2)
