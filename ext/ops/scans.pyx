"""Running sums and products along one dimension."""
from pydl._core.autograd.record cimport record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport normalise_dim
from pydl._core.tensor.dtypes cimport FLOATING
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

import numpy

from pydl._core.ops.reductions import accumulated
from pydl._core.tensor.tensor import method


cdef object scan(function, values, Py_ssize_t axis):
    """Floats run in double precision, since each result carries the error of all before it."""
    with numpy.errstate(all="ignore"):
        totals = function(values, axis, "float64" if values.dtype.kind == "f" else values.dtype)
        return totals.astype(values.dtype, order="C", copy=False)


cdef object sums_from_the_end(xp, values, Py_ssize_t axis):
    """Unlike the kernel, it keeps denormals, which products may be though their quotients are not."""
    return xp.flip(scan(xp.cumsum, xp.flip(values, axis), axis), axis)


@method
def cumsum(input, dim, *, dtype=None):
    cdef Tensor x = accumulated("cumsum", input, dtype)
    axis, xp, shape = normalise_dim("cumsum", dim, x.array.ndim), x.backend.xp, shape_of(x)
    values, running_sums = xp.atleast_1d(x.array), x.backend.reductions.running_sums
    if x.dtype.kind != FLOATING:
        return wrap(scan(xp.cumsum, values, axis).reshape(shape), x.backend)
    result = running_sums(values, axis, False).reshape(shape)
    rule = new_rule(lambda grad: (running_sums(xp.atleast_1d(grad), axis, True),), FRESH)
    return record("cumsum", (x,), result, rule)


@method
def cumprod(input, dim, *, dtype=None):
    cdef Tensor x = accumulated("cumprod", input, dtype)
    axis, xp = normalise_dim("cumprod", dim, x.array.ndim), x.backend.xp
    values = xp.atleast_1d(x.array)
    products = scan(xp.cumprod, values, axis)

    def backward(grad):
        # Dividing an element out works only before the first zero. That zero is left out by making it 1.
        zeros_so_far = xp.cumsum(values == 0, axis)
        is_first_zero = (values == 0) & (zeros_so_far == 1)
        with numpy.errstate(all="ignore"):
            before = sums_from_the_end(xp, grad * products, axis) / values
            bridged = scan(xp.cumprod, values + is_first_zero, axis)
            at_zero = sums_from_the_end(xp, grad * bridged, axis)
        return (xp.where(zeros_so_far == 0, before, xp.where(is_first_zero, at_zero, 0)),)

    return record("cumprod", (x,), products.reshape(shape_of(x)), new_rule(backward, FRESH), (x,), True)
