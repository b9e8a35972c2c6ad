cimport numpy as cnp
from libc.stdint cimport int64_t
from numpy cimport ndarray


# New arrays are C-contiguous. Large ones start on a cache line and come from the buffer cache.
cpdef ndarray empty(tuple shape, cnp.dtype dtype)
cpdef ndarray zeros(tuple shape, cnp.dtype dtype)
cpdef ndarray copy(ndarray array)

# `array` itself if a kernel can read it as is, else a copy.
cpdef ndarray contiguous(ndarray array)
cdef ndarray aligned(ndarray array)
cdef ndarray with_contiguous_rows(ndarray matrix)

cdef ndarray new_indices(Py_ssize_t size)
cdef ndarray new_vector(Py_ssize_t size, cnp.dtype dtype)
cdef ndarray new_matrix(Py_ssize_t rows, Py_ssize_t columns, cnp.dtype dtype)

cpdef list split(ndarray array, int axis, sizes)
cpdef ndarray concatenate(list parts, int axis, tuple shape, cnp.dtype dtype)
cpdef bint is_exclusive(ndarray array, Py_ssize_t references=*) except -1


cdef inline char* data(ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_BYTES(array)


cdef inline int64_t* indices(ndarray array) noexcept:
    return <int64_t*>data(array)


cdef inline ptrdiff_t length(ndarray array, int axis) noexcept:
    return cnp.PyArray_DIM(array, axis)


# In elements, not bytes.
cdef inline ptrdiff_t stride(ndarray array, int axis) noexcept:
    return cnp.PyArray_STRIDE(array, axis) // cnp.PyArray_ITEMSIZE(array)


cdef inline tuple shape_of(object array):
    return array.shape
