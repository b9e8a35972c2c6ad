"""Inverses, linear systems and determinants of square matrices (..., n, n), by the array module's LAPACK."""
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport broadcast_shapes, require_floating, require_like
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from collections import namedtuple

import numpy

from pydl._core.dispatch.op import public_op
from pydl.errors import PydlError, ShapeError


class LinAlgError(PydlError, RuntimeError):
    """A matrix is singular."""


SignAndLog = namedtuple("SignAndLog", ["sign", "logabsdet"], module=__name__)


cdef Tensor require_square(str op, value):
    cdef Tensor a = require_floating(op, "A", value)
    if a.array.ndim < 2 or shape_of(a)[-1] != shape_of(a)[-2]:
        raise ShapeError(f"{op}: `A` must hold square matrices, but it has shape {shape_of(a)}.")
    return a


cdef object lapack(str op, function, tuple arguments):
    try:
        with numpy.errstate(all="ignore"):
            return function(*arguments)
    except numpy.linalg.LinAlgError:
        raise LinAlgError(f"{op}: the matrix is singular.") from None


cdef int require_regular(str op, Tensor a) except -1:
    if a.backend.stacks.has_unreported_singular(a.array):
        raise LinAlgError(f"{op}: the matrix is singular.")
    return 0


@public_op
def inv(A):
    """The inverse of each matrix of (..., n, n). A singular one raises `LinAlgError`."""
    cdef Tensor a = require_square("inv", A)
    require_regular("inv", a)
    xp = a.backend.xp
    result = lapack("inv", xp.linalg.inv, (a.array,))

    def backward(grad):
        transposed = result.swapaxes(-1, -2)
        with numpy.errstate(all="ignore"):
            return (-(transposed @ grad @ transposed),)

    def formula(grad, saved):
        return (-(saved.result.mT @ grad @ saved.result.mT),)

    return record("inv", (a,), result, new_rule(backward, FRESH, formula), None, True)


@public_op
def solve(A, B, *, left=True):
    """X with A X = B, or with X A = B unless `left`. B may also be a vector, or one for each matrix."""
    cdef Tensor a = require_square("solve", A), b = require_like("solve", "B", B, "A", a, None)
    is_vector = b.array.ndim == 1 or shape_of(b) == shape_of(a)[:-1]
    solved_axis = -2 if left and not is_vector else -1
    if b.array.ndim == 0 or (is_vector and not left) or shape_of(b)[solved_axis] != shape_of(a)[-1]:
        raise ShapeError(f"solve: `A` of shape {shape_of(a)} does not fit `B` of shape {shape_of(b)}.")
    if is_vector:
        return solve_matrices(a, b.unsqueeze(-1)).squeeze(-1)
    return solve_matrices(a, b) if left else solve_matrices(a.mT, b.mT).mT


cdef Tensor solve_matrices(Tensor a, Tensor b):
    xp, for_a = a.backend.xp, needs_grad(a)
    # Both in full. CuPy broadcasts neither, and an older NumPy takes a `b` with one dimension fewer for vectors.
    batch = broadcast_shapes("solve", shape_of(a)[:-2], shape_of(b)[:-2])
    matrices = xp.broadcast_to(a.array, batch + shape_of(a)[-2:])
    require_regular("solve", a)
    result = lapack("solve", xp.linalg.solve, (matrices, xp.broadcast_to(b.array, batch + shape_of(b)[-2:])))

    def backward(grad):
        b_grad = lapack("solve", xp.linalg.solve, (matrices.swapaxes(-1, -2), grad))
        with numpy.errstate(all="ignore"):
            return -(b_grad @ result.swapaxes(-1, -2)) if for_a else None, b_grad

    def formula(grad, saved):
        b_grad = solve_matrices(saved.inputs[0].mT, grad)
        return -(b_grad @ saved.result.mT) if for_a else None, b_grad

    return record("solve", (a, b), result, new_rule(backward, FRESH, formula), (a,), True)


cdef object cofactors(xp, matrices):
    """det(A) inv(A).T, by way of the singular values, so that it exists for a singular A too."""
    u, values, vt = xp.linalg.svd(matrices)
    others = xp.where(xp.eye(values.shape[-1], dtype=bool), values.dtype.type(1), values[..., None, :]).prod(-1)
    return (xp.linalg.det(u) * xp.linalg.det(vt))[..., None, None] * (u * others[..., None, :]) @ vt


@public_op
def det(A):
    """The determinant of each matrix: (..., n, n) to (...)."""
    cdef Tensor a = require_square("det", A)
    xp, matrices = a.backend.xp, a.array
    result = xp.asarray(lapack("det", xp.linalg.det, (matrices,)))

    def backward(grad):
        with numpy.errstate(all="ignore"):
            if (result == 0).any() and xp.isfinite(matrices).all():
                return (grad[..., None, None] * cofactors(xp, matrices),)
            return ((grad * result)[..., None, None] * inverse_or_nan(xp, matrices, result == 0),)

    return record("det", (a,), result, new_rule(backward, FRESH, _det_formula), (a,), True)


def _det_formula(grad, saved):
    cdef Tensor a = saved.inputs[0]
    if saved.result.all():
        return ((grad * saved.result)[..., None, None] * inv(a).mT,)
    # The cofactor of (i, j) is the determinant with row i replaced by the j-th unit vector.
    units = wrap(a.backend.xp.eye(shape_of(a)[-1], dtype=a.dtype.numpy), a.backend)
    replaced = a[..., None, None, :, :].where(units[:, None, :, None] == 0, units[:, None, :])
    return (grad[..., None, None] * det(replaced),)


cdef object inverse_or_nan(xp, matrices, is_singular):
    """The transposed inverses."""
    is_singular, identity = xp.asarray(is_singular)[..., None, None], xp.eye(matrices.shape[-1], dtype=matrices.dtype)
    inverses = lapack("inv", xp.linalg.inv, (xp.where(is_singular, identity, matrices),))
    return xp.where(is_singular, matrices.dtype.type("nan"), inverses).swapaxes(-1, -2)


@public_op
def slogdet(A):
    """The determinant's sign, and the logarithm of its size. A singular matrix has 0 and -inf."""
    cdef Tensor a = require_square("slogdet", A)
    xp, matrices = a.backend.xp, a.array
    sign, size = lapack("slogdet", xp.linalg.slogdet, (matrices,))
    is_singular = sign == 0

    def backward(grad):
        with numpy.errstate(all="ignore"):
            return (grad[..., None, None] * inverse_or_nan(xp, matrices, is_singular),)

    rule = new_rule(backward, FRESH, lambda grad, saved: (grad[..., None, None] * inv(saved.inputs[0]).mT,))
    return SignAndLog(wrap(sign, a.backend), record("slogdet", (a,), size, rule, (a,)))
