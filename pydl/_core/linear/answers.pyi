from typing import Any

import numpy as np
from numpy.typing import NDArray

def calibrated(
    logits: NDArray[np.float64], is_exclusive: bool, slope: float, rival: float, shift: float
) -> NDArray[np.float64]: ...
def named(
    names: list[str], ids: NDArray[Any], chances: NDArray[Any], k: int, least: float
) -> list[list[tuple[str, float]]]: ...
