cimport cython
from libc.stdint cimport int32_t, int64_t

from pydl._core.text.key_table cimport KeyTable


cdef extern from "Python.h" nogil:
    # A string never changes, so whoever holds it may read it without the GIL.
    int kind_of "PyUnicode_KIND"(void* text)
    void* data_of "PyUnicode_DATA"(void* text)
    Py_ssize_t length_of "PyUnicode_GET_LENGTH"(void* text)
    Py_UCS4 PyUnicode_READ(int kind, const void* data, Py_ssize_t index)


@cython.final
cdef class NgramIndex:
    cdef KeyTable keys


cdef int check_texts(
    const int32_t[::1] tokens, const int64_t[::1] starts, const int64_t[::1] stops, Py_ssize_t words
) except -1
