"""Running sums and products along one dimension."""
from pydl._core.autograd cimport record
from pydl._core.dtypes cimport FLOATING
from pydl._core.ops.checks cimport normalise_dim
from pydl._core.tensor cimport Tensor, shape_of, wrap

import numpy

from pydl._core.ops.reductions import accumulated
from pydl._core.ops.spelling import numpy_spelling
from pydl._core.tensor import method


cdef object running_products(xp, values, Py_ssize_t axis):
    """Floats run in double precision, since each result carries the error of all before it."""
    with numpy.errstate(all="ignore"):
        totals = xp.cumprod(values, axis, "float64" if values.dtype.kind == "f" else values.dtype)
        return totals.astype(values.dtype, order="C", copy=False)


@method
@numpy_spelling
def cumsum(input, dim, *, dtype=None):
    cdef Tensor x = accumulated("cumsum", input, dtype)
    axis, xp, shape = normalise_dim("cumsum", dim, x.array.ndim), x.backend.xp, shape_of(x)
    values, running_sums = xp.atleast_1d(x.array), x.backend.reductions.running_sums
    if x.dtype.kind != FLOATING:
        return wrap(x.backend.memory.contiguous(xp.cumsum(values, axis, values.dtype)).reshape(shape), x.backend)
    result = running_sums(values, axis, False).reshape(shape)
    return record("cumsum", (x,), result, lambda grad: (running_sums(xp.atleast_1d(grad), axis, True),))


@method
@numpy_spelling
def cumprod(input, dim, *, dtype=None):
    cdef Tensor x = accumulated("cumprod", input, dtype)
    axis, xp = normalise_dim("cumprod", dim, x.array.ndim), x.backend.xp
    values, running_sums = xp.atleast_1d(x.array), x.backend.reductions.running_sums
    products = running_products(xp, values, axis)

    def backward(grad):
        # Dividing an element out works only before the first zero. That zero is left out by making it 1.
        zeros_so_far = xp.cumsum(values == 0, axis)
        is_first_zero = (values == 0) & (zeros_so_far == 1)
        with numpy.errstate(all="ignore"):
            before = running_sums(grad * products, axis, True) / values
            bridged = running_products(xp, values + is_first_zero, axis)
            at_zero = running_sums(grad * bridged, axis, True)
        return (xp.where(zeros_so_far == 0, before, xp.where(is_first_zero, at_zero, 0)),)

    return record("cumprod", (x,), products.reshape(shape_of(x)), backward, (x,), True)
