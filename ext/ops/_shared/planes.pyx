"""The arguments of convolution, pooling and interpolation."""
from pydl._core.tensor.tensor cimport shape_of

from operator import index

from pydl.errors import ArgumentError, DTypeError, ShapeError

AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}
LARGEST = 2**30 - 1  # The product of two sums of such numbers still fits in a kernel's offsets.


cpdef tuple per_axis(str op, str name, object value, Py_ssize_t dims, Py_ssize_t minimum):
    try:
        values = tuple([index(each) for each in value]) if isinstance(value, (tuple, list)) else (index(value),)
    except TypeError:
        raise DTypeError(f"{op}: `{name}` must be an integer or a tuple of {dims}, not {value!r}.") from None
    if len(values) != 1 and len(values) != dims:
        raise ArgumentError(f"{op}: `{name}` must be an integer or a tuple of {dims}, not {value!r}.")
    for each in values:
        if not minimum <= each <= LARGEST:
            raise ArgumentError(f"{op}: `{name}` must be from {minimum} to {LARGEST}, not {value!r}.")
    return values if len(values) == dims else values * dims


cdef object as_planes(str op, Tensor x, Py_ssize_t dims):
    cdef tuple shape = shape_of(x)
    if len(shape) - dims not in (1, 2):
        axes = AXES[dims]
        raise ShapeError(f"{op}: `input` has shape {shape}, not (batch, channels, {axes}) or (channels, {axes}).")
    if 0 in shape[-dims:]:
        raise ShapeError(f"{op}: `input` has shape {shape}, but only its batch and channels may be empty.")
    return x.array.reshape((1,) * (dims + 2 - len(shape)) + shape + (1,) * (2 - dims))


cdef tuple outer_shape(object planes, Py_ssize_t ndim, Py_ssize_t dims):
    return planes.shape[dims + 2 - ndim : dims + 2]
