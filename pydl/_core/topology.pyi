from typing import final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

UNNAMED: int

@final
class Topology:
    fan_outs: NDArray[np.int64]
    ids: NDArray[np.int64]
    parents: NDArray[np.int64]
    first_children: NDArray[np.int64]
    classes: NDArray[np.int64]
    leaves: NDArray[np.int64]
    depth: int
    max_fan_out: int
    def __new__(cls, fan_outs: ArrayLike, ids: ArrayLike) -> Self: ...
    def __deepcopy__(self, memo: object) -> Self: ...
