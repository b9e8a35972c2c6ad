cimport numpy as cnp
from numpy cimport ndarray


cpdef ndarray unary(str name, ndarray x, double u=*, double v=*)
cpdef ndarray binary(str name, ndarray x, ndarray y, tuple shape=*, ndarray out=*)
cpdef object update(str name, ndarray x, ndarray y, double u=*, double v=*)
cpdef ndarray sum_over(ndarray x, double count)

# As NumPy's inner loops are: the inputs and then the result, their length, their steps in bytes, and the loop's data.
ctypedef void (*Loop)(char**, const cnp.npy_intp*, const cnp.npy_intp*, void*) noexcept nogil

# Run a loop of three inputs on the pool, with denormals kept. They are aligned, and broadcast to `out`.
cdef int loop_into(ndarray out, Loop loop, ndarray a, ndarray b, ndarray c, double cost_per_element) except -1
