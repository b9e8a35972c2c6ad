from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.tensor.tensor import Tensor

def crf_log_likelihoods(
    emissions: Tensor, transitions: Tensor, tags: Tensor, lengths: Any, batch_first: bool
) -> Tensor: ...
def crf_marginals(emissions: Tensor, transitions: Tensor, lengths: Any, batch_first: bool) -> Tensor: ...
def crf_best_paths(
    emissions: Tensor, transitions: Tensor, lengths: Any, batch_first: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
