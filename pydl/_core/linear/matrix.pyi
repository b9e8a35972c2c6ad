from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class SparseMatrix:
    @staticmethod
    def from_arrays(
        columns: NDArray[np.int32], values: NDArray[np.float32], bounds: NDArray[np.int64], width: int
    ) -> SparseMatrix: ...
    def arrays(self) -> tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.int64], int]: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nnz(self) -> int: ...
    def to_dense(self) -> NDArray[np.float32]: ...
