"""Linear algebra on batches of matrices."""

from pydl._core.ops.linalg import LinAlgError, det, inv, slogdet, solve
from pydl._ops.linalg import matrix_norm, norm
from pydl._ops.reductions import vector_norm

__all__ = ["LinAlgError", "det", "inv", "matrix_norm", "norm", "slogdet", "solve", "vector_norm"]
