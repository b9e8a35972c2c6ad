from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

from pydl._core.tensor.tensor import Tensor

@final
class Schedule:
    batch_sizes: NDArray[np.int64]
    order: NDArray[np.int64] | None
    rows: NDArray[np.int64] | None
    batch: int
    input_rows: int

def padded_schedule(
    op: str, steps: int, batch: int, lengths: Tensor | Sequence[int] | None, batch_first: bool
) -> Schedule: ...
def packed_schedule(op: str, rows: int, batch_sizes: Tensor, sorted_indices: Tensor | None) -> Schedule: ...
