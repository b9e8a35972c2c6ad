from numpy cimport ndarray


# result (batch, out, h, w) = matrix (out, in) @ planes (batch, in, h, w) + bias (out), none of them empty.
# False, with nothing written, if the convolution's own kernels are quicker.
cdef bint tried_mixing(ndarray result, ndarray matrix, ndarray planes, ndarray bias) except -1
