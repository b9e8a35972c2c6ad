from pydl._core.tensor.dtypes import dtype as _DType
from pydl._core.tensor.tensor import Tensor

def cumsum(input: Tensor, dim: int, *, dtype: _DType | None = None) -> Tensor: ...
def cumprod(input: Tensor, dim: int, *, dtype: _DType | None = None) -> Tensor: ...

class _Methods:
    cumprod = cumprod_ = cumprod
    cumsum = cumsum_ = cumsum
