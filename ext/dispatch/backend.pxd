cimport cython


@cython.final
cdef class Backend:
    cdef dict __dict__
    cdef bint is_direct  # Whether the methods below call the host's kernels as C functions, which no profile sees.

    # The kernels that most small ops call. On the host, looking one up by family and name, and calling it as a Python
    # function, would take as long as running it. No array may be None, except a `bias` or an `out`.

    # Of `pointwise`.
    cdef object unary(self, str name, x)
    cdef object binary(self, str name, x, y, tuple shape=*, out=*)
    cdef object update(self, str name, x, y)

    # Of `gemm`.
    cdef object matmul(self, a, b)
    cdef object linear(self, rows, weights, bias)  # rows @ weights.T + bias
    cdef object matmul_columns(self, a, b, Py_ssize_t start, Py_ssize_t stop)  # a @ b[:, start:stop]
    cdef object column_sums(self, matrix)

    # Of `memory`.
    cdef object contiguous(self, array)
    cdef object concatenate(self, list parts, int axis, tuple shape, dtype)
    cdef list split(self, array, int axis, sizes)
    cdef bint is_exclusive(self, array, Py_ssize_t references) except -1
