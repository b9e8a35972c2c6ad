"""`input ** exponent`."""
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport broadcast_shapes
from pydl._core.ops._shared.promotion cimport promoted
from pydl._core.tensor.dtypes cimport FLOATING
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

import numpy

from pydl._core.ops.arithmetic import attach_operator
from pydl._core.tensor.tensor import method
from pydl.errors import ArgumentError

cdef dict POWERS_WITH_OPS = {2: "square", 1: "clone", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
cdef dict POWERS_WITH_KERNELS = {2: "square", 3: "cube", 0.5: "sqrt", -2: "inverse_square"}


cdef Tensor integer_power(Tensor a, Tensor b):
    if (b.array < 0).any():
        raise ArgumentError("pow: integers cannot be raised to a negative power. Use .float().")
    with numpy.errstate(all="ignore"):
        return wrap(a.backend.xp.power(a.array, b.array).astype(a.dtype.numpy, copy=False), a.backend)


cdef object raised(Backend backend, base, power, number, tuple shape):
    """`number` is the value of `power`, if that is known on the host."""
    if number in POWERS_WITH_KERNELS:
        return backend.pointwise.unary(POWERS_WITH_KERNELS[number], base)
    return backend.pointwise.binary("power", base, power, shape)


cdef object times(Backend backend, product, factor, grad):
    backend.pointwise.update("multiply", product, factor)
    backend.pointwise.update("multiply", product, grad)
    return product


@method
def pow(input, exponent):
    """The gradients are 0 at x^0 and 0^p, where their formulas would give NaN."""
    cdef Tensor a, b
    a, b = promoted("pow", input, exponent, False)
    number = exponent if type(exponent) in (int, float) else None
    if a.dtype.kind == FLOATING and number in POWERS_WITH_OPS:
        return getattr(a, POWERS_WITH_OPS[number])()
    cdef tuple shape = broadcast_shapes("pow", shape_of(a), shape_of(b))
    if a.dtype.kind != FLOATING:
        return integer_power(a, b)
    backend = a.backend
    cdef bint for_a = needs_grad(a), for_b = needs_grad(b)
    base, power = a.array, b.array

    def backward(grad):
        base_grad = power_grad = None
        if for_a:
            lowered = backend.pointwise.unary("lowered_power", power)
            slope = raised(backend, base, lowered, number - 1 if number else None, shape)
            base_grad = times(backend, slope, power, grad)
        if for_b:
            logs = backend.pointwise.unary("log", backend.pointwise.binary("base_for_log", base, power, shape))
            power_grad = times(backend, logs, backend.pointwise.binary("power", base, power, shape), grad)
        return base_grad, power_grad

    return record("pow", (a, b), raised(backend, base, power, number, shape), new_rule(backward, FRESH), (a, b))


attach_operator("pow", pow)
