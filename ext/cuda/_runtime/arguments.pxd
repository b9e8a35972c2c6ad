cimport cython


cdef enum Form:
    NUMBER, POINTER, VIEW, FLAT, MANY, INTS


@cython.final
cdef class Field:
    """A kernel's parameter, or one field of a parameter that is a struct."""

    cdef readonly str name
    cdef Form form
    cdef object dtype  # None stands for T, until `placed` has been told what that is.
    cdef bint starts_parameter
    cdef char kind  # NumPy's letter.
    cdef Py_ssize_t itemsize, offset, size

    # A copy for one precision, at the first offset from `start` that the compiler would give it.
    cdef Field placed(self, object real, Py_ssize_t start)

    # The dtype of T, if `value` shows it. Otherwise None.
    cdef object real_in(self, object value)

    # Check `value`, and write it at this field's offset. None stands for an array that the kernel can do without.
    cdef int pack(self, char* arguments, object value) except -1


# The fields of the parameter list `declaration`, whose structs are defined in `source`.
cdef list fields_of(str declaration, str source)
