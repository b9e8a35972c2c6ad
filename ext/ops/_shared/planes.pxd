# What the ops on sequences and images share. Kernels know only (batch, channels, height, width): a sequence is an
# image one column wide, and an input without a batch is a batch of one.
from pydl._core.tensor.tensor cimport Tensor


# One integer or `dims` of them, as a tuple of `dims`.
cpdef tuple per_axis(str op, str name, object value, Py_ssize_t dims, Py_ssize_t minimum)

# The array of `x`, which is ([batch,] channels) and `dims` more, with four dimensions.
cdef object as_planes(str op, Tensor x, Py_ssize_t dims)

# The shape that the four-dimensional `planes` has for a user who gave an input of `ndim` dimensions.
cdef tuple outer_shape(object planes, Py_ssize_t ndim, Py_ssize_t dims)
