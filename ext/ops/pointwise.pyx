"""Element-wise functions of one tensor."""
from pydl._core.autograd cimport record
from pydl._core.dtypes cimport BOOLEAN, FLOATING
from pydl._core.ops.checks cimport require_floating, require_probability, require_tensor
from pydl._core.ops.random cimport next_seed
from pydl._core.tensor cimport Tensor, wrap

import numpy

from pydl._core.tensor import attach, method
from pydl.errors import DTypeError


cdef Tensor as_floating(str op, input):
    cdef Tensor x = require_tensor(op, "input", input)
    return x if x.dtype.kind == FLOATING else x.float()


cdef object differentiated_from_result(str name, str gradient_kernel):
    """A function with a kernel of its name, whose gradient is gradient_kernel(result, grad)."""

    def function(input):
        cdef Tensor x = as_floating(name, input)
        kernels = x.backend.pointwise
        result = kernels.unary(name, x.array)
        return record(name, (x,), result, lambda grad: (kernels.binary(gradient_kernel, result, grad),), None, True)

    function.__name__ = name
    return method(function)


exp = differentiated_from_result("exp", "multiply")
sqrt = differentiated_from_result("sqrt", "sqrt_grad")
tanh = differentiated_from_result("tanh", "tanh_grad")
sigmoid = differentiated_from_result("sigmoid", "sigmoid_grad")
cdef object floating_relu = differentiated_from_result("relu", "relu_grad")


@method
def relu(input):
    cdef Tensor x = require_tensor("relu", "input", input)
    return floating_relu(x) if x.dtype.kind == FLOATING else x * (x > 0)


@method
def neg(input):
    cdef Tensor x = require_tensor("neg", "input", input)
    if x.dtype.kind == BOOLEAN:
        raise DTypeError("neg: a bool tensor cannot be negated. Use ~.")
    if x.dtype.kind != FLOATING:
        return wrap(-x.array, x.backend)
    kernels = x.backend.pointwise
    return record("neg", (x,), kernels.unary("negative", x.array), lambda grad: (kernels.unary("negative", grad),))


@method
def abs(input):
    cdef Tensor x = require_tensor("abs", "input", input)
    xp, values = x.backend.xp, x.array
    result = x.backend.pointwise.unary("absolute", values) if x.dtype.kind == FLOATING else xp.absolute(values)
    kernels = x.backend.pointwise
    return record("abs", (x,), result, lambda grad: (kernels.binary("absolute_grad", values, grad),), (x,))


@method
def log(input):
    cdef Tensor x = as_floating("log", input)
    kernels, values = x.backend.pointwise, x.array
    with numpy.errstate(all="ignore"):
        result = x.backend.xp.log(values)
    return record("log", (x,), result, lambda grad: (kernels.binary("divide", grad, values),), (x,))


@method
def isfinite(input):
    cdef Tensor x = require_tensor("isfinite", "input", input)
    return wrap(x.backend.xp.isfinite(x.array), x.backend)


@method
def isnan(input):
    cdef Tensor x = require_tensor("isnan", "input", input)
    return wrap(x.backend.xp.isnan(x.array), x.backend)


attach("__neg__", neg)
attach("__abs__", abs)


def dropout(input, p=0.5, training=True, inplace=False):
    """While training, zero each element with probability `p` and divide the others by 1 - p."""
    p = require_probability("dropout", "p", p)
    if p == 0 or not training:
        return require_tensor("dropout", "input", input)
    cdef Tensor x = require_floating("dropout", "input", input)
    drop, seed = x.backend.pointwise.dropout, next_seed()
    result = record("dropout", (x,), drop(x.array, p, seed), lambda grad: (drop(grad, p, seed),))
    return x.copy_(result) if inplace else result
