"""Softmax and the fused cross-entropy."""
from pydl._core.autograd cimport record
from pydl._core.ops.checks cimport normalise_dim, private_ids, require_floating, require_same_device
from pydl._core.tensor cimport shape_of

from math import prod
from operator import index

from pydl._core.tensor import method
from pydl.errors import ArgumentError, IndexRangeError, ShapeError, UnsupportedError


cdef object softmax_along(Tensor x, Py_ssize_t axis, bint log):
    moved = x.array.swapaxes(axis, -1) if x.array.ndim else x.array.reshape(1)
    rows = x.backend.softmax.softmax(moved.reshape(prod(moved.shape[:-1]), moved.shape[-1]), log)
    return x.backend.memory.contiguous(rows.reshape(moved.shape).swapaxes(axis, -1)).reshape(shape_of(x))


@method
def softmax(input, dim):
    """exp(input) / sum(exp(input)) along `dim`."""
    cdef Tensor x = require_floating("softmax", "input", input)
    axis, backend = normalise_dim("softmax", dim, x.array.ndim), x.backend
    probs = softmax_along(x, axis, False)

    def backward(grad):
        weighted = backend.pointwise.binary("multiply", grad, probs)
        expected = backend.reductions.sum(weighted, (axis,) if grad.ndim else ())
        return (backend.pointwise.binary("subtract", weighted, backend.pointwise.binary("multiply", probs, expected)),)

    return record("softmax", (x,), probs, backward, None, True)


@method
def log_softmax(input, dim):
    """input - log(sum(exp(input))) along `dim`."""
    cdef Tensor x = require_floating("log_softmax", "input", input)
    axis, backend = normalise_dim("log_softmax", dim, x.array.ndim), x.backend
    log_probs = softmax_along(x, axis, True)

    def backward(grad):
        spread = backend.pointwise.unary("exp", log_probs)
        backend.pointwise.update("multiply", spread, backend.reductions.sum(grad, (axis,) if grad.ndim else ()))
        return (backend.pointwise.binary("subtract", grad, spread),)

    return record("log_softmax", (x,), log_probs, backward, None, True)


cdef extern from *:
    "static _Thread_local long long empty_means;"
    long long empty_means


def empty_mean_count():
    """How many losses on this thread have been NaN for want of any target. The trainer tells those from divergence."""
    return empty_means


cdef Tensor reduce_losses(str op, Tensor losses, object reduction, object count):
    global empty_means
    if reduction == "mean" and count == 0:
        empty_means += 1
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"{op}: `reduction` must be 'mean', 'sum' or 'none', not {reduction!r}.")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / count


def cross_entropy(input, target, *, ignore_index=-100, reduction="mean"):
    """-log softmax(input)[target], for logits (N, C, ...) and class ids (N, ...), or for (C,) and one id.

    Targets equal to `ignore_index` have no loss and are left out of the mean, which is NaN if none remain.
    """
    cdef Tensor x = require_floating("cross_entropy", "input", input)
    if isinstance(target, Tensor) and target.is_floating_point() and shape_of(target) == shape_of(x):
        raise UnsupportedError("cross_entropy: `target` must hold class ids; probabilities are not supported.")
    targets, shape, ignored = private_ids("cross_entropy", "target", target), shape_of(x), index(ignore_index)
    require_same_device("cross_entropy", x, target)
    axis = 1 if len(shape) > 1 else 0
    if not shape or shape_of(target) != shape[:axis] + shape[axis + 1:]:
        raise ShapeError(
            f"cross_entropy: `input` has shape {shape} and `target` has shape {shape_of(target)}; "
            "they must be (N, classes, ...) and (N, ...)."
        )
    kernels, classes, xp = x.backend.softmax, shape[axis], x.backend.xp
    stray = x.backend.rows.first_outside(targets, classes, ignored)
    if stray is not None:
        raise IndexRangeError(f"cross_entropy: the target {stray} is out of range for {classes} classes.")
    logits = (xp.moveaxis(x.array, 1, -1) if len(shape) > 2 else x.array).reshape(len(targets), classes)
    losses, normalisers = kernels.cross_entropy_forward(logits, targets, ignored)

    def backward(grad):
        rows = kernels.cross_entropy_backward(logits, targets, ignored, normalisers, grad.reshape(-1))
        return (xp.moveaxis(rows.reshape((*grad.shape, classes)), -1, 1) if len(shape) > 2 else rows.reshape(shape),)

    per_target = record("cross_entropy", (x,), losses.reshape(shape_of(target)), backward, (x,))
    return reduce_losses("cross_entropy", per_target, reduction, xp.count_nonzero(targets != ignored))
