from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class SparseMatrix:
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nnz(self) -> int: ...
    def to_dense(self) -> NDArray[np.float32]: ...
