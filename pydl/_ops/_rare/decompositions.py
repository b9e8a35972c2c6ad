"""Cholesky, QR, eigenvalues and singular values of matrices (..., m, n), by the array module's LAPACK."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.ops.formulas import on_arrays
from pydl._core.ops.joining import cat
from pydl._core.ops.linalg import LinAlgError, solve
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_choice, checked_floating
from pydl._ops.creation import eye
from pydl.errors import AutogradError, ShapeError


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def checked_matrices(op: str, name: str, value: Tensor, are_square: bool = False) -> Tensor:
    if checked_floating(op, name, value).ndim < 2 or (are_square and value.size(-1) != value.size(-2)):
        kind = "square matrices" if are_square else "matrices"
        raise ShapeError(f"{op}: `{name}` must hold {kind}, but it has shape {tuple(value.shape)}.")
    return value


def mirrored(A: Tensor) -> Tensor:
    """The symmetric matrices that have this lower triangle."""
    return A.tril() + A.tril(-1).mT


def _factors(op: str, failure: str, compute: Callable[..., Any], A: Tensor, formula: Any) -> list[Tensor]:
    """compute(xp.linalg, array). LAPACK may never return from an infinity, so it is shown none."""
    if max(A.shape) >= 2**31:
        raise ShapeError(f"{op}: each side of shape {tuple(A.shape)} must be below 2^31.")

    def checked(xp: Any, array: Any) -> Any:
        if not xp.isfinite(array).all():
            raise LinAlgError(f"{op}: the matrix holds a NaN or an infinity.")
        try:
            return compute(xp.linalg, array)
        except numpy.linalg.LinAlgError:
            raise LinAlgError(f"{op}: {failure}.") from None

    return on_arrays(op, checked, (A,), formula)


def _or_zeros(grads: list[Tensor | None], outputs: list[Tensor]) -> list[Tensor]:
    return [x.new_zeros(x.shape) if grad is None else grad for grad, x in zip(grads, outputs, strict=True)]


def _over_gaps(matrices: Tensor, values: Tensor) -> Tensor:
    """Element (i, j) over values[j] - values[i]. On the diagonal, where `matrices` are 0, it stays so."""
    is_diagonal = eye(values.size(-1), device=values.device) == 1
    return matrices / where(is_diagonal, 1, values.unsqueeze(-2) - values.unsqueeze(-1))


def _skew(matrices: Tensor) -> Tensor:
    return matrices - matrices.mT


@public_op
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """X with A X = B, or with X A = B unless `left`. Only one triangle of A is read.

    With `unitriangular`, its diagonal is taken to be 1.
    """
    checked_matrices("solve_triangular", "A", A, True)
    triangle = A.triu(int(bool(unitriangular))) if upper else A.tril(-bool(unitriangular))
    if unitriangular:
        triangle = triangle + eye(A.size(-1), dtype=A.dtype, device=A.device)
    # With as many dimensions as A, B cannot pass for a batch of vectors.
    return solve(triangle, checked_matrices("solve_triangular", "B", B)[(None,) * (A.ndim - B.ndim)], left=left)


def _cholesky_formula(grads: list[Tensor], _: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    (L,) = outputs
    return [solve(L, solve(L.mT, mirrored(L.mT @ grads[0]) / 2), left=False)]


@public_op
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L L^T = A, for a symmetric positive-definite A; or with `upper`, L^T."""
    checked_matrices("cholesky", "A", A, True)
    failure = "the matrix is not positive-definite"
    (L,) = _factors("cholesky", failure, lambda lib, a: [lib.cholesky(a)], A.mT if upper else A, _cholesky_formula)
    if not (L.diagonal(0, -2, -1) > 0).all():  # CuPy does not report it.
        raise LinAlgError(f"cholesky: {failure}.")
    return L.mT if upper else L


def _qr_formula(grads: list[Tensor | None], _: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    (Q, R), (Q_grad, R_grad) = outputs, _or_zeros(grads, outputs)
    rank = R.size(-2)
    if rank > R.size(-1):
        raise AutogradError("qr: a tall matrix has no gradient with mode='complete'. Use 'reduced'.")
    # A wide matrix is a square one, and further columns Q R[:, rank:].
    square, square_grad, rest_grad = R[..., :rank], R_grad[..., :rank], R_grad[..., rank:]
    Q_grad = Q_grad + Q @ R[..., rank:] @ rest_grad.mT
    inner = mirrored(square @ square_grad.mT - Q_grad.mT @ Q)
    return [cat([solve(square.mT, Q_grad + Q @ inner, left=False), Q @ rest_grad], -1)]


@public_op
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """A = Q R, with orthonormal columns in Q (..., m, k) and an upper triangular R (..., k, n).

    k is min(m, n), or m with mode="complete". With mode="r", Q is empty.
    """
    size = "complete" if checked_choice("qr", "mode", mode, ("reduced", "complete", "r")) == "complete" else "reduced"
    Q, R = _factors("qr", "LAPACK failed", lambda lib, a: lib.qr(a, size), checked_matrices("qr", "A", A), _qr_formula)
    return QR(A.new_zeros(0) if mode == "r" else Q, R)


def _eigh_formula(grads: list[Tensor | None], _: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    (values, V), inner = outputs, _or_zeros(grads, outputs)[0].diag_embed()
    if grads[1] is not None:
        inner = inner + _over_gaps(_skew(V.mT @ grads[1]) / 2, values)
    return [V @ inner @ V.mT]


@public_op
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues of a symmetric A, and its eigenvectors as columns. Only the triangle `UPLO` is read."""
    checked_matrices("eigh", "A", A, True)
    lower = A if checked_choice("eigh", "UPLO", UPLO, ("L", "U", "l", "u")) in "Ll" else A.mT
    return Eigen(
        *_factors("eigh", "the eigenvalues did not converge", lambda lib, a: lib.eigh(a), lower, _eigh_formula)
    )


@public_op
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


def _svd_formula(grads: list[Tensor | None], _: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    (U, S, Vh), (U_grad, S_grad, Vh_grad) = outputs, _or_zeros(grads, outputs)
    rank, row, column = S.size(-1), S.unsqueeze(-2), S.unsqueeze(-1)
    U, U_grad, Vh, Vh_grad = U[..., :rank], U_grad[..., :rank], Vh[..., :rank, :], Vh_grad[..., :rank, :]
    if grads[0] is None and grads[2] is None:  # Then equal singular values do no harm.
        return [U * S_grad.unsqueeze(-2) @ Vh]
    turns = _skew(U.mT @ U_grad) * row + column * _skew(Vh @ Vh_grad.mT)
    grad = U @ (_over_gaps(turns, S * S) + S_grad.diag_embed()) @ Vh
    if U.size(-2) > rank:
        grad = grad + (U_grad - U @ (U.mT @ U_grad)) / row @ Vh
    if Vh.size(-1) > rank:
        grad = grad + U / row @ (Vh_grad - Vh_grad @ Vh.mT @ Vh)
    return [grad]


@public_op
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """A = U diag(S) Vh, with the k = min(m, n) singular values descending.

    U is (..., m, k) and Vh (..., k, n), or with `full_matrices` both are square. The further vectors have no gradient.
    """
    is_full, failure = bool(full_matrices), "the singular values did not converge"
    return SVD(
        *_factors("svd", failure, lambda lib, a: lib.svd(a, is_full), checked_matrices("svd", "A", A), _svd_formula)
    )


@public_op
def svdvals(A: Tensor) -> Tensor:
    """The singular values of `svd`."""
    return svd(A, False).S
