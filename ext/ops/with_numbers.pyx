"""Element-wise ops that take plain numbers besides their tensors, and would otherwise need several passes."""
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport broadcast_shapes, require_floating
from pydl._core.dispatch.scalars cimport checked_number
from pydl._core.ops._shared.promotion cimport promoted
from pydl._core.tensor.tensor cimport Tensor, shape_of

from pydl._core.dispatch.op import helper


cdef double rounded(str op, str name, number, Tensor like) except? -1:
    cdef double value = checked_number(op, name, number)
    return <float>value if like.array.itemsize == 4 else value


def piecewise(str name not None, str kernel not None, str grad_kernel not None):
    """The op (input, u, v) for a `kernel` of x, and a `grad_kernel` of x and the gradient. Both may read u and v."""

    def function(input, u, v):
        cdef Tensor x = require_floating(name, "input", input)
        mapped, array = x.backend.pointwise.with_numbers, x.array
        first, second = rounded(name, "u", u, x), rounded(name, "v", v, x)

        def backward(grad):
            return (mapped(grad_kernel, array, grad, first, second),)

        return record(name, (x,), mapped(kernel, array, array, first, second), new_rule(backward, FRESH), (x,))

    function.__name__ = function.__qualname__ = name
    return helper(function)


@helper
def lerp(input, end, weight):
    """input + weight * (end - input), for floats and a number."""
    cdef Tensor a, b
    a, b = promoted("lerp", require_floating("lerp", "input", input), require_floating("lerp", "end", end), True)
    shape, mapped = broadcast_shapes("lerp", shape_of(a), shape_of(b)), a.backend.pointwise.with_numbers
    share, rest = rounded("lerp", "weight", weight, a), rounded("lerp", "weight", 1 - weight, a)
    cdef bint for_a = needs_grad(a), for_b = needs_grad(b)

    def backward(grad):
        return (
            mapped("scaled", grad, grad, rest, 0.0) if for_a else None,
            mapped("scaled", grad, grad, share, 0.0) if for_b else None,
        )

    # Starting from the nearer end makes both ends exact.
    near, far, step = (a.array, b.array, share) if share < 0.5 else (b.array, a.array, rest)
    return record("lerp", (a, b), mapped("lerp", near, far, step, 0.0, shape), new_rule(backward, FRESH))
