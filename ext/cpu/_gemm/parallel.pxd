from pydl._core.cpu._runtime.native cimport Kernels, Product


cdef int multiply(const Kernels* kernels, const Product* product) except -1

# A few large products whose outputs do not overlap, with no wait between them. Each has the result that `multiply`
# gives.
cdef int multiply_together(const Kernels* kernels, const Product* products, ptrdiff_t count) except -1

# As multiply_here, for an async task or any other that may come between two of a grid's, and spoil their scratch.
cdef void multiply_aside(const Kernels* kernels, const Product* product, void* scratch) noexcept nogil
