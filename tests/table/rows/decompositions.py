"""Factors of matrices, and what is solved with them."""

import numpy as np

from table import Row, Values

SHAPES = {"tall": "... 4 3", "square": "... 3 3", "wide": "... 3 4"}
SQUARES = Values("... 3 3", -0.3, 0.3)


def spread(x):
    """With singular values near 6, 4 and 2, and a first column far from 0."""
    diagonal = np.eye(*x.shape[-2:]) * [6, 4, 2, 0][: x.shape[-1]]
    return x + (diagonal if isinstance(x, np.ndarray) else x.new_tensor(diagonal))


def definite(x):
    return spread(x + x.swapaxes(-1, -2))


def transposed(x):
    return x.swapaxes(-1, -2)


def unsigned_svd(U, S, Vh):
    """A pair of vectors may have either sign."""
    return S, U[..., :, None, :] * transposed(Vh)[..., None, :, :]


def unsigned_eigh(lib, x):
    values, vectors = lib.linalg.eigh(definite(x))
    return values, vectors[..., :, None, :] * vectors[..., None, :, :], lib.linalg.eigvalsh(definite(x), "U")


def older_svd(lib, x):
    U, S, V = lib.svd(spread(x))
    return unsigned_svd(U, S, V.mT)


def by_cholesky(lib, x, b):
    factor = lib.cholesky(definite(x), upper=True)
    return factor, lib.cholesky_solve(b, factor, upper=True), lib.cholesky_inverse(factor.mT)


def by_cholesky_twin(x, b):
    inverse = np.linalg.inv(definite(x))
    return transposed(np.linalg.cholesky(definite(x))), inverse @ b, inverse


def triangular(lib, x, b):
    return (
        lib.linalg.solve_triangular(spread(x), b, upper=True),
        lib.linalg.solve_triangular(x, b.mT, upper=False, left=False, unitriangular=True),
        lib.triangular_solve(b, spread(x), transpose=True).solution,
    )


def triangular_twin(x, b):
    upper = np.linalg.inv(np.triu(spread(x)))
    return upper @ b, b.T @ np.linalg.inv(np.tril(x, -1) + np.eye(3)), transposed(upper) @ b


def rows_for(kind, shape):
    matrices = Values(shape, -0.3, 0.3)
    return [
        Row(f"qr, {kind}", lambda lib, x: tuple(lib.linalg.qr(spread(x))), None, matrices, tolerance=5),
        Row(
            f"svd, {kind}", lambda lib, x: unsigned_svd(*lib.linalg.svd(spread(x), False)), None, matrices, tolerance=5
        ),
        Row(f"pinv, {kind}", lambda lib, x: lib.linalg.pinv(spread(x)), None, matrices, tolerance=5),
        Row(
            f"lstsq, {kind}",
            lambda lib, x, b: lib.linalg.lstsq(spread(x), b).solution,
            lambda x, b: np.linalg.pinv(spread(x)) @ b,
            matrices,
            f"{shape[:-1]}2",
            tolerance=5,
        ),
    ]


ROWS = [
    *(row for kind, shape in SHAPES.items() for row in rows_for(kind, shape)),
    Row("cholesky", lambda lib, x: lib.linalg.cholesky(definite(x)), None, SQUARES),
    Row("solving with cholesky", by_cholesky, by_cholesky_twin, SQUARES, "3 k+3"),
    Row("eigh", unsigned_eigh, None, Values("... 3 3", -0.15, 0.15), tolerance=5),
    Row("solve_triangular", triangular, triangular_twin, SQUARES, "3 k"),
    Row(
        "svdvals, cond and the norms from them",
        lambda lib, x: (
            lib.linalg.svdvals(spread(x)),
            lib.linalg.cond(spread(x)),
            lib.linalg.matrix_norm(spread(x), "nuc"),
        ),
        lambda x: (S := np.linalg.svd(spread(x))[1], S[..., 0] / S[..., -1], S.sum(-1)),
        SQUARES,
    ),
    Row(
        "matrix_rank",
        lambda lib, x: lib.linalg.matrix_rank(spread(x) @ transposed(spread(x))),
        lambda x: np.full(x.shape[:-2], 3),
        Values("... 4 3", -0.3, 0.3),
    ),
    Row("matrix_power", lambda lib, x: [lib.linalg.matrix_power(spread(x), n) for n in (-2, 0, 5)], None, SQUARES),
    Row(
        "older names",
        lambda lib, x: (*older_svd(lib, x), *lib.qr(spread(x)), lib.pinverse(spread(x))),
        lambda x: (*unsigned_svd(*np.linalg.svd(spread(x))), *np.linalg.qr(spread(x)), np.linalg.inv(spread(x))),
        SQUARES,
        tolerance=5,
    ),
]
