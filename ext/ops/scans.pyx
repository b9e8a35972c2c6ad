"""Running sums and products along one dimension."""
from pydl._core.autograd.record cimport record
from pydl._core.autograd.rule cimport FRESH, linear_rule, new_rule
from pydl._core.dispatch.checks cimport normalise_dim
from pydl._core.tensor.tensor cimport Tensor, shape_of

from functools import partial

import numpy

from pydl._core.autograd.composite import through
from pydl._core.ops.joining import cat
from pydl._core.ops.reductions import accumulated
from pydl._core.tensor.tensor import method


cdef object sums_from_the_end(xp, values, Py_ssize_t axis):
    """Unlike the kernel, it keeps denormals, which products may be though their quotients are not."""
    return xp.flip(xp.cumsum(xp.flip(values, axis), axis, "float64"), axis)


@method
def cumsum(input, dim, *, dtype=None):
    """`y[i] = x[0] + ... + x[i]` along `dim`. Integers and bools give int64."""
    cdef Tensor x = accumulated("cumsum", input, dtype)
    axis, xp, shape = normalise_dim("cumsum", dim, x.array.ndim), x.backend.xp, shape_of(x)
    scan = x.backend.reductions.scan

    def forward(array):
        return scan("cumsum", xp.atleast_1d(array), axis, False).reshape(shape)

    rule = linear_rule(lambda grad: (scan("cumsum", xp.atleast_1d(grad), axis, True),), FRESH, forward)
    return record("cumsum", (x,), forward(x.array), rule)


cdef Tensor products_by_doubling(Tensor x, Py_ssize_t axis):
    """After each round, an element is the product of twice as many. Nothing divides, so zeros are no special case."""
    reach, size = 1, (shape_of(x) or (1,))[axis]
    while reach < size:
        rest = size - reach
        x = cat([x.narrow(axis, 0, reach), x.narrow(axis, reach, rest) * x.narrow(axis, 0, rest)], axis)
        reach *= 2
    return x


@method
def cumprod(input, dim, *, dtype=None):
    """`y[i] = x[0] * ... * x[i]` along `dim`. Integers and bools give int64."""
    cdef Tensor x = accumulated("cumprod", input, dtype)
    axis, xp = normalise_dim("cumprod", dim, x.array.ndim), x.backend.xp
    values, scan = xp.atleast_1d(x.array), x.backend.reductions.scan
    products = scan("cumprod", values, axis, False)

    def backward(grad):
        # Dividing an element out works only before the first zero. That zero is left out by making it 1.
        zeros_so_far = xp.cumsum(values == 0, axis)
        is_first_zero = (values == 0) & (zeros_so_far == 1)
        with numpy.errstate(all="ignore"):
            before = sums_from_the_end(xp, grad * products, axis) / values
            bridged = scan("cumprod", values + is_first_zero, axis, False)
            at_zero = sums_from_the_end(xp, grad * bridged, axis)
        return (xp.where(zeros_so_far == 0, before, xp.where(is_first_zero, at_zero, 0)),)

    rule = new_rule(backward, FRESH, partial(through, lambda x: products_by_doubling(x, axis)))
    return record("cumprod", (x,), products.reshape(shape_of(x)), rule, (x,), True)
