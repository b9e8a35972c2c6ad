"""Linear algebra on batches of matrices."""

from pydl._core.dispatch.op import public_op
from pydl._core.ops.linalg import LinAlgError, det, inv, slogdet, solve
from pydl._core.tensor.tensor import Tensor
from pydl._ops._rare import products
from pydl._ops._rare.decompositions import cholesky, eigh, eigvalsh, qr, solve_triangular, svd, svdvals
from pydl._ops._rare.least_squares import cond, lstsq, matrix_rank, pinv
from pydl._ops._rare.products import matrix_power, multi_dot, vecdot
from pydl._ops.linalg import matrix_norm, norm
from pydl._ops.reductions import vector_norm

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_norm",
    "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd",
    "svdvals", "vecdot", "vector_norm",
]  # fmt: skip


@public_op
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product along `dim`, which has size 3."""
    return products.cross(input, other, dim)
