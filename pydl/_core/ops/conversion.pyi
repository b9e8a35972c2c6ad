from pydl._core.tensor.dtypes import dtype as _DType
from pydl._core.tensor.tensor import Tensor, _DeviceLike

def to(
    self: Tensor,
    *targets: Tensor | _DType | _DeviceLike,
    device: _DeviceLike = None,
    dtype: _DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor: ...
def cpu(self: Tensor) -> Tensor: ...
def cuda(self: Tensor, device: _DeviceLike = None, non_blocking: bool = False) -> Tensor: ...
def type_as(self: Tensor, other: Tensor) -> Tensor: ...

class _Methods:
    cpu = cpu
    cuda = cuda
    to = to
    type_as = type_as
