from numpy cimport ndarray


cpdef ndarray unary(str name, ndarray x, double u=*, double v=*)
cpdef ndarray binary(str name, ndarray x, ndarray y, tuple shape=*, ndarray out=*)
cpdef object update(str name, ndarray x, ndarray y, double u=*, double v=*)
cpdef ndarray sum_over(ndarray x, double count)
