from typing import final

import numpy as np
from numpy.typing import NDArray

CUE_COUNT: int
LONGEST_WINDOW: int

@final
class Attention:
    def __new__(
        cls, similarity: NDArray[np.float32], surprises: NDArray[np.float32], tokens: NDArray[np.int32]
    ) -> Attention: ...
    def of_own_tokens(
        self, weights: NDArray[np.float32], window: int, with_moments: bool = False
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]: ...
    def of_last_query(
        self, weights: NDArray[np.float32], window: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float32]]: ...
