cdef class Backend:
    cdef dict __dict__

    # The kernels that most small ops call: looking one up by family and name takes as long as running it.
    cdef object unary, binary, update  # Of `pointwise`.
    cdef object matmul, column_sums  # Of `gemm`.
    cdef object concatenate, split, is_exclusive  # Of `memory`.
