from numpy cimport ndarray


cdef enum:
    LONG_PLANE = 128  # Its last, ragged tile does not matter.

# result (batch, out, size) = matrix (out, in) @ rows (batch, in, size) + bias (out). The stacks are contiguous.
cdef int mix_each_example(ndarray result, ndarray matrix, ndarray rows, ndarray bias) except -1

# result (batch, out, h, w) = matrix (out, in) @ planes (batch, in, h, w) + bias (out), none of them empty.
# False, with nothing written, if the convolution's own kernels are quicker.
cdef bint tried_mixing(ndarray result, ndarray matrix, ndarray planes, ndarray bias) except -1
