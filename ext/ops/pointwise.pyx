"""What turns a row of the element-wise tables in pydl/_ops/ into an op.

A function is computed by the device's kernel of some name, or by a formula in other ops. Its slope is a kernel too, or
a formula whose parameters say what backward has to keep: `x` or `a` and `b` for the inputs, `y` for the result.
A formula that also takes the incoming gradient `g` gives the outgoing one itself.
"""
cimport cython

from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, SHARED, Context, Rule, new_rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport broadcast_shapes, require_floating, require_probability, require_tensor
from pydl._core.ops._shared.promotion cimport promoted
from pydl._core.ops.random cimport next_seed
from pydl._core.tensor.dtypes cimport BOOLEAN, FLOATING
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

import numpy

from pydl._core.dispatch.op import helper, op
from pydl._core.tensor.dtypes import get_default_dtype
from pydl.errors import ArgumentError, DTypeError


cdef tuple parameters_of(formula):
    return formula.__code__.co_varnames[:formula.__code__.co_argcount]


cdef object by_formula(backend, grad, formula, tuple reads, dict kept):
    cdef Tensor result = formula(*[wrap(grad if read == "g" else kept[read], backend) for read in reads])
    if "g" in reads:
        return result.array
    return backend.pointwise.binary("multiply", grad, result.array.astype(grad.dtype, copy=False))


cdef Rule slope_rule(backend, formula, tuple reads, dict kept):
    return new_rule(lambda grad: (by_formula(backend, grad, formula, reads, kept),), SHARED if "g" in reads else FRESH)


@cython.final
@cython.no_gc
cdef class MapRule(Rule):
    cdef Backend backend
    cdef object kernel, operand

    cdef object backward(self, grad, Context context):
        out = grad if context.owns_grad else None
        return (self.backend.pointwise.binary(self.kernel, self.operand, grad, None, out),)


cdef Rule map_rule(Backend backend, kernel, operand):
    cdef MapRule rule = MapRule.__new__(MapRule)
    rule.backend, rule.kernel, rule.operand, rule.returns = backend, kernel, operand, FRESH
    return rule


cdef object named(function, str name):
    function.__name__ = function.__qualname__ = name
    return helper(function)


def unary(str name, slope, value=None, *, on_integers=None):
    """`value` is a formula or a kernel's name, by default `name`.

    `slope` is a formula, or a pair: a kernel of (operand, gradient), and "x" or "y" for that operand.
    Integers become floats, unless `on_integers` gives a function of the array module and their array.
    """
    grad_kernel, reads = (None, parameters_of(slope)) if callable(slope) else (slope[0], slope[1:])
    cdef bint reads_input = "x" in reads, reads_result = "y" in reads, is_kernel = not callable(value)
    value = value or name

    def function(input):
        cdef Tensor x = require_tensor(name, "input", input)
        backend = x.backend
        if x.dtype.kind != FLOATING:
            if on_integers is None:
                x = x.to(get_default_dtype())
            elif x.dtype.kind == BOOLEAN:
                raise DTypeError(f"{name}: `input` must hold numbers, not bools. Use .long(), or ~ for the opposite.")
            else:
                return wrap(on_integers(backend.xp, x.array), backend)
        result = backend.pointwise.unary(value, x.array) if is_kernel else (<Tensor?>value(x.detach())).array
        if not needs_grad(x):
            return wrap(result, backend)
        operand, output = x.array if reads_input else None, result if reads_result else None
        if grad_kernel is None:
            rule = slope_rule(backend, slope, reads, {"x": operand, "y": output})
        else:
            rule = map_rule(backend, grad_kernel, operand if reads_input else output)
        return record(name, (x,), result, rule, (x,) if reads_input else None, reads_result)

    return named(function, name)


cdef object integer_result(str name, str kernel, Tensor a, Tensor b, bint divides):
    if divides and a.array.size and not b.array.all():
        raise ArgumentError(f"{name}: integer division by zero.")
    with numpy.errstate(all="ignore"):
        return getattr(a.backend.xp, kernel)(a.array, b.array).astype(a.array.dtype, copy=False)


def binary(str name, slope_a, slope_b, kernel=None, *, keeps_integers=False, divides=False):
    """Each slope is a formula, the name of a kernel of (a, b), or None if that operand is a constant.

    With `keeps_integers`, the array module's function called `kernel` serves those.
    """
    slopes, kernel = (slope_a, slope_b), kernel or name
    reads = [parameters_of(slope) if callable(slope) else ("a", "b") for slope in slopes]

    def function(input, other):
        cdef Tensor a, b
        a, b = promoted(name, input, other, not keeps_integers)
        shape, backend = broadcast_shapes(name, shape_of(a), shape_of(b)), a.backend
        if a.dtype.kind != FLOATING:
            return wrap(integer_result(name, kernel, a, b, divides), backend)
        result = backend.pointwise.binary(kernel, a.array, b.array, shape)
        wanted = [needs_grad(a), needs_grad(b)]
        if not any(wanted):
            return wrap(result, backend)
        arrays = {"a": a.array, "b": b.array, "y": result, "g": None}
        kept = {read: arrays[read] for index in range(2) if wanted[index] for read in reads[index]}

        def backward(grad):
            grads = [None, None]
            for index, slope in enumerate(slopes):
                if wanted[index] and callable(slope):
                    grads[index] = by_formula(backend, grad, slope, reads[index], kept)
                elif wanted[index] and slope is not None:
                    grads[index] = backend.pointwise.binary(slope, kept["a"], kept["b"], shape)
                    backend.pointwise.update("multiply", grads[index], grad)
            return grads

        guarded = (a if "a" in kept else None, b if "b" in kept else None)
        return record(name, (a, b), result, new_rule(backward, SHARED), guarded, "y" in kept)

    return named(function, name)


@op
def dropout(input, p=0.5, training=True, inplace=False):
    """While training, zero each element with probability `p` and divide the others by 1 - p."""
    p = require_probability("dropout", "p", p)
    if p == 0 or not training:
        return require_tensor("dropout", "input", input)
    cdef Tensor x = require_floating("dropout", "input", input)
    drop, seed = x.backend.pointwise.dropout, next_seed()
    result = record("dropout", (x,), drop(x.array, p, seed), new_rule(lambda grad: (drop(grad, p, seed),), FRESH))
    return x.copy_(result) if inplace else result
