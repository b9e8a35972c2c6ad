from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, Product


# `b` alone, packed for kernels.multiply: for weights that many small products share.
cdef ndarray packed(const Kernels* kernels, ndarray b)

# On the pool. The outputs of `products` must not overlap.
cdef int multiply_all(const Kernels* kernels, const Product* products, ptrdiff_t count) except -1


cdef class Products:
    cdef Product* items
    cdef ptrdiff_t count
