from collections.abc import Iterable
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.matrix import SparseMatrix

@final
class Forest:
    def __new__(cls, trees: Iterable[Iterable[NDArray[Any]]], labels: int, features: int) -> Forest: ...
    def search(
        self, matrix: SparseMatrix, k: int, beam: int, sharpness: float
    ) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
