from numpy cimport ndarray

from pydl._core.cpu.native cimport Kernels, Product


# c = a @ b for aligned matrices, of which c has contiguous rows. The arrays must outlive the Product.
cdef Product product_of(ndarray a, ndarray b, ndarray c) noexcept

# sums (columns) = the sum of the rows of matrix (rows, columns).
cdef Product column_sums_of(
    const Kernels* kernels, char* matrix, ptrdiff_t rows, ptrdiff_t columns, char* sums
) noexcept nogil

cdef double cost_of(const Product* product) noexcept nogil

# `b` alone, packed for kernels.multiply: for weights that many small products share.
cdef ndarray packed(const Kernels* kernels, ndarray b)

# On the calling thread, from inside a task.
cdef void multiply_here(const Kernels* kernels, const Product* product, void* scratch) noexcept nogil

# On the pool. The outputs of `products` must not overlap.
cdef int multiply(const Kernels* kernels, const Product* product) except -1
cdef int multiply_all(const Kernels* kernels, const Product* products, ptrdiff_t count) except -1


cdef class Products:
    cdef Product* items
    cdef ptrdiff_t count
