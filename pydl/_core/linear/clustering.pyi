import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.matrix import SparseMatrix

def label_vectors(
    matrix: SparseMatrix, texts: NDArray[np.int32], bounds: NDArray[np.int64], keep: int
) -> SparseMatrix: ...
def cluster(vectors: SparseMatrix, depth: int, seed: int) -> NDArray[np.int32]: ...
