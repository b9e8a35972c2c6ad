import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.matrix import SparseMatrix

def solve(
    matrix: SparseMatrix,
    texts: NDArray[np.int32],
    children: NDArray[np.int32],
    bounds: NDArray[np.int64],
    firsts: NDArray[np.int64],
    start_rows: NDArray[np.int32] | None = None,
    start_biases: NDArray[np.float32] | None = None,
    *,
    cost: float,
    bias: float,
    passes: int,
    smallest: float,
    seed: int,
) -> tuple[NDArray[np.uint64], NDArray[np.float32], NDArray[np.float32]]: ...
