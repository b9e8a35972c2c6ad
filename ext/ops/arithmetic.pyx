"""Arithmetic between two tensors, with broadcasting and PyTorch's type promotion."""
from cpython.object cimport PyObject

from pydl._core.autograd.record cimport READS_FIRST, READS_SECOND, needs_grad, record, record_few, two
from pydl._core.autograd.rule cimport Rule, may_overwrite, new_rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport broadcast_shapes, require_same_device, require_tensor
from pydl._core.dispatch.scalars cimport checked_number
from pydl._core.ops.creation cimport number_array
from pydl._core.tensor.dtypes cimport BOOLEAN, FLOATING, dtype as DType, dtype_of_number, promote_types
from pydl._core.tensor.tensor cimport shape_of, wrap

import numpy

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.dtypes import get_default_dtype
from pydl._core.tensor.tensor import attach, method
from pydl.errors import ArgumentError, DTypeError, kind_of

cdef enum:
    MAX_CONSTANTS = 256

cdef dict constants = {}  # No op writes to an operand that `promoted` has made, or returns it.


cdef DType result_dtype(Tensor tensor, DType other, int other_rank):
    """Ranks: 2 for a tensor with dimensions, 1 for a 0-d one, 0 for a number. A lower rank can change only the kind."""
    cdef int rank = 2 if tensor.array.ndim else 1
    if rank == other_rank:
        return promote_types(tensor.dtype, other)
    cdef DType major, minor
    major, minor = (tensor.dtype, other) if rank > other_rank else (other, tensor.dtype)
    return minor if minor.kind > major.kind else major


cdef Tensor constant_for(Tensor tensor, object number):
    """Loops use the same few again and again."""
    key = number, tensor.dtype, tensor.backend
    cdef Tensor constant = <Tensor>constants.get(key)
    if constant is None:
        constant = wrap(number_array(number, tensor.dtype, tensor.backend), tensor.backend)
        if len(constants) >= MAX_CONSTANTS:
            constants.clear()
        # 0.0 and -0.0 would be one key. Computed numbers, which seldom recur, would look like a leak of GPU memory.
        if number and (tensor.backend.is_host or number == round(number, 6)):
            constants[key] = constant
    return constant


cdef inline bint is_float_tensor(object value) noexcept:
    return isinstance(value, Tensor) and (<Tensor>value).dtype.kind == FLOATING


cdef inline bint is_number(object value) noexcept:
    return type(value) is float or type(value) is int


cdef Tensor joined_scalar(Tensor tensor, Tensor other):
    """As in PyTorch, a 0-d tensor on the host goes to the other operand's device."""
    return tensor.to(other.device) if tensor.backend.is_host and not shape_of(tensor) else tensor


cdef inline bint are_like_floats(object first, object second) noexcept:
    if not (is_float_tensor(first) and isinstance(second, Tensor)):
        return False
    return (<Tensor>first).dtype is (<Tensor>second).dtype and (<Tensor>first).backend is (<Tensor>second).backend


cdef tuple promoted(str op, object first, object second, bint floating):
    if are_like_floats(first, second):
        return first, second
    if is_float_tensor(first) and is_number(second):
        return first, constant_for(first, second)
    if is_number(first) and is_float_tensor(second):
        return constant_for(second, first), second
    if not isinstance(first, Tensor):
        return promoted(op, require_tensor(op, "input", second), first, floating)[::-1]
    cdef Tensor other, tensor = first
    cdef DType dtype
    if isinstance(second, (Tensor, numpy.ndarray)):
        other = second if isinstance(second, Tensor) else from_numpy(second)
        if tensor.backend is not other.backend:
            tensor, other = joined_scalar(tensor, other), joined_scalar(other, tensor)
        require_same_device(op, tensor, other)
        dtype = tensor.dtype
        if other.dtype is not dtype:
            dtype = result_dtype(tensor, other.dtype, 2 if other.array.ndim else 1)
    else:
        other, dtype = None, dtype_of_number(second)
        if dtype is None:
            raise DTypeError(f"{op}: an operand must be a Tensor or a number, not {kind_of(second)}.")
        dtype = result_dtype(tensor, dtype, 0)
    if floating and dtype.kind != FLOATING:
        dtype = get_default_dtype()
    if other is None:
        other = wrap(number_array(second, dtype, tensor.backend), tensor.backend)
    return tensor if tensor.dtype is dtype else tensor.to(dtype), other if other.dtype is dtype else other.to(dtype)


cdef object combine(str name, Tensor a, Tensor b):
    """`name` is a kernel for floats, and otherwise the array module's function."""
    cdef tuple shape = shape_of(a), other = shape_of(b)
    if shape is other or not other:
        shape = None  # It is the first operand's.
    else:
        shape = broadcast_shapes(name, shape, other) if shape else other
    if a.dtype.kind == FLOATING:
        return (<Backend>a.backend).binary(name, a.array, b.array, shape)
    return getattr(a.backend.xp, name)(a.array, b.array)


cdef object add_backward(Rule kept, grad):
    return grad, grad


cdef Rule ADD_RULE = new_rule(add_backward, None, None, None, None, 0)


@method
def add(input, other, *, alpha=1):
    """input + alpha * other."""
    if not are_like_floats(input, other):
        input, other = promoted("add", input, other, False)
    cdef Tensor a = <Tensor>input, b = <Tensor>other
    if alpha != 1:
        b = mul(b, alpha)
    if b.dtype is not a.dtype:
        raise DTypeError(f"add: `alpha` must be an integer for {a.dtype.name} tensors, not {alpha}.")
    return record_few("add", two(a, b), combine("add", a, b), ADD_RULE, 0)


cdef object sub_backward(Rule kept, grad):
    cdef bint for_b = kept.number
    return grad, kept.backend.unary("negative", grad) if for_b else None


@method
def sub(input, other, *, alpha=1):
    """input - alpha * other."""
    if not are_like_floats(input, other):
        input, other = promoted("sub", input, other, False)
    cdef Tensor a = <Tensor>input, b = <Tensor>other
    if a.dtype.kind == BOOLEAN:
        raise DTypeError("sub: bool tensors cannot be subtracted. Use ^ or ~.")
    if alpha != 1:
        return add(a, b, alpha=-checked_number("sub", "alpha", alpha))
    rule = new_rule(sub_backward, <Backend>a.backend, None, None, None, needs_grad(b))
    return record_few("sub", two(a, b), combine("subtract", a, b), rule, 0)


cdef object mul_backward(Rule kept, grad):
    cdef bint is_spare = may_overwrite(kept, <PyObject*>grad)
    a, b, out = kept.first, kept.second, grad if is_spare else None
    return (
        None if b is None else kept.backend.binary("multiply", grad, b, None, out if a is None else None),
        None if a is None else kept.backend.binary("multiply", grad, a, None, out),
    )


@method
def mul(input, other):
    if not are_like_floats(input, other):
        input, other = promoted("mul", input, other, False)
    cdef Tensor a = <Tensor>input, b = <Tensor>other
    cdef bint for_a = needs_grad(a), for_b = needs_grad(b)
    first, second = a.array if for_b else None, b.array if for_a else None
    rule = new_rule(mul_backward, <Backend>a.backend, first, second, None, 0)
    return record_few("mul", two(a, b), combine("multiply", a, b), rule, for_b * READS_FIRST + for_a * READS_SECOND)


cdef Tensor true_divide(input, other):
    cdef Tensor a, b
    a, b = promoted("div", input, other, True)
    cdef Backend backend = a.backend
    divisor, dividend = b.array, a.array if needs_grad(b) else None

    def backward(grad):
        scaled = backend.binary("divide", grad, divisor)
        if dividend is None:
            return scaled, None
        quotient = backend.binary("divide", backend.unary("negative", dividend), divisor, grad.shape)
        return scaled, backend.binary("multiply", scaled, quotient)

    return record("div", (a, b), combine("divide", a, b), backward, (None if dividend is None else a, b))


def sum_over(Tensor x not None, count):
    """x.sum() / count as one op: how most losses end."""
    if isinstance(count, Tensor) or x.dtype.kind != FLOATING:
        return true_divide(x.sum(), count)
    kernels, shape, divisor = x.backend.pointwise, shape_of(x), constant_for(x, float(count)).array
    result = kernels.sum_over(x.array, count)
    return record("mean", (x,), result, lambda grad: (kernels.binary("divide", grad, divisor, shape),))


@method
def div(input, other, *, rounding_mode=None):
    """True division, in which integers give floats; or with `rounding_mode`, rounded by "floor" or "trunc"."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise ArgumentError(f"div: `rounding_mode` must be None, 'floor' or 'trunc', not {rounding_mode!r}.")
    a, b = promoted("div", input, other, False)
    if rounding_mode == "floor":
        return a.floor_divide(b)
    return true_divide(a, b).trunc() if a.is_floating_point() else sub(a, a.fmod(b)).floor_divide(b)


def attach_operator(str name, function):
    """Offer `function` as a binary operator of Tensor, on either side."""
    attach(f"__{name}__", function)
    attach(f"__r{name}__", lambda self, other: function(other, self))


attach_operator("add", add)
attach_operator("sub", sub)
attach_operator("mul", mul)
attach_operator("truediv", div)
