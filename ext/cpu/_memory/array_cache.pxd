cimport numpy as cnp
from numpy cimport ndarray


# A C-contiguous array, which starts on a cache line. `size` is its length in bytes.
cdef ndarray new_array(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size)
cdef ndarray new_like(ndarray array)

# Whether it came from `new_array`, and still has that memory: NumPy's __setstate__ can give an array another.
cdef bint owns_buffer(object array) noexcept

# Poison the arrays that have just come free, without waiting until others of their shapes are asked for.
cdef void reclaim_recent() noexcept

cdef size_t allocated_size() noexcept
cdef void free_all() noexcept
