cimport numpy as cnp
from numpy cimport ndarray


# A C-contiguous array, which starts on a cache line. `size` is its length in bytes.
cdef ndarray new_array(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size)
cdef ndarray new_like(ndarray array)

# For an array from `new_array`, how many references to it are this module's own. For any other object, -1.
cdef int cached_references(object array) noexcept

cdef size_t allocated_size() noexcept
cdef void free_all() noexcept
