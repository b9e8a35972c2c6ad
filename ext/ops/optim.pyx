"""Optimizer steps and gradient norms, for dense and row-sparse gradients alike."""
from pydl._core.autograd cimport check_grad
from pydl._core.ops.checks cimport require_floating, require_like
from pydl._core.sparse_rows cimport SparseRows
from pydl._core.tensor cimport Tensor, mark_written, shape_of

from pydl.errors import ArgumentError


def check_step(str op, parameter, dict states):
    """Raise unless `parameter`, its gradient and the optimizer's `states` for it fit each other and can be written."""
    cdef Tensor target = require_floating(op, "parameter", parameter)
    check_grad(target, target.grad)
    for name, state in {"parameter": target, **states}.items():
        tensor = require_like(op, name, state, "parameter", target, shape_of(target))
        if not tensor.backend.memory.is_writable(tensor.array):
            raise ArgumentError(f"{op}: `{name}` is read-only, so it cannot be updated.")


def step(str op, str rule, Tensor parameter not None, dict states, dict settings):
    """Update `parameter` and `states` in place from its gradient. A sparse one updates its own rows only."""
    check_step(op, parameter, states)
    if type(parameter.grad) is SparseRows:
        ids, grad = (<SparseRows>parameter.grad).ids, (<SparseRows>parameter.grad).rows
    else:
        ids, grad = None, require_floating(op, "grad", parameter.grad).array
    arrays = [(<Tensor>state).array for state in states.values()]
    parameter.backend.optim.step(rule, parameter.array, ids, grad, arrays, settings)
    mark_written(parameter)


def sum_squares(values):
    """A Python float, summed in double precision."""
    cdef Tensor x = require_floating("clip_grad_norm_", "gradient", values)
    total = x.backend.pointwise.sum_squares(x.array)
    if total == float("inf") and x.array.itemsize == 4:  # Squares can overflow float32 where the norm does not.
        return x.backend.pointwise.sum_squares(x.array.astype("float64"))
    return total
