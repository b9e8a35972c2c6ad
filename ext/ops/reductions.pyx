"""Reductions over some or all dimensions."""
from pydl._core.autograd cimport record
from pydl._core.dtypes cimport FLOATING, chosen_dtype
from pydl._core.ops.checks cimport as_sizes, normalise_dim, require_floating, require_tensor
from pydl._core.tensor cimport Tensor, shape_of, wrap

from math import prod

from pydl._core.dtypes import int64
from pydl._core.tensor import method
from pydl.errors import ArgumentError, IndexRangeError


cdef tuple reduced_axes(str op, Tensor x, dim):
    cdef Py_ssize_t ndim = x.array.ndim
    axes = [] if dim is None else sorted([normalise_dim(op, each, ndim) for each in as_sizes(op, (dim,))])
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{op}: `dim` names a dimension twice: {dim}.")
    return tuple(axes if axes and ndim else range(ndim))


@method
def sum(input, dim=None, keepdim=False, *, dtype=None):
    """Integers and bools are summed as int64."""
    cdef Tensor x = require_tensor("sum", "input", input)
    if dtype is not None or x.dtype.kind != FLOATING:
        x = x.to(chosen_dtype("sum", dtype, int64))
    axes, shape, xp = reduced_axes("sum", x, dim), shape_of(x), x.backend.xp
    total = x.backend.reductions.sum(x.array, axes)
    kept_shape = total.shape
    return record(
        "sum", (x,), total if keepdim else total.squeeze(axes),
        lambda grad: (xp.broadcast_to(grad.reshape(kept_shape), shape),),
    )


@method
def mean(input, dim=None, keepdim=False, *, dtype=None):
    cdef Tensor x = require_tensor("mean", "input", input)
    x = require_floating("mean", "input", x if dtype is None else x.to(dtype=dtype))
    return sum(x, dim, keepdim) / prod([shape_of(x)[axis] for axis in reduced_axes("mean", x, dim)])


cdef object truth_reduction(str name):
    def function(input, dim=None, keepdim=False):
        cdef Tensor x = require_tensor(name, "input", input)
        return wrap(getattr(x.array, name)(reduced_axes(name, x, dim), keepdims=keepdim), x.backend)

    function.__name__ = name
    return method(function)


cdef object position_reduction(str name):
    def function(input, dim=None, keepdim=False):
        cdef Tensor x = require_tensor(name, "input", input)
        axis = None if dim is None else normalise_dim(name, dim, x.array.ndim)
        axis = axis if x.array.ndim else None
        if (x.array.size if axis is None else shape_of(x)[axis]) == 0:
            raise IndexRangeError(f"{name}: there is nothing to choose from in shape {shape_of(x)}.")
        return wrap(getattr(x.array, name)(axis, keepdims=keepdim), x.backend)

    function.__name__ = name
    return method(function)


all, any = truth_reduction("all"), truth_reduction("any")
argmax, argmin = position_reduction("argmax"), position_reduction("argmin")
