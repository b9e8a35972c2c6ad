"""What older scripts do with tensor types. They name `torch.cuda.FloatTensor` whether or not there is a GPU."""

from typing import Any

from pydl._core.ops.creation import empty
from pydl._core.tensor.dtypes import set_default_dtype
from pydl._core.tensor.tensor import Tensor
from pydl._ops import legacy
from pydl.errors import UnsupportedError


class GpuTensorType(str):
    """As a string, it is what `Tensor.type` takes and returns."""

    def __call__(self, *data: Any) -> Tensor:
        on_the_host: legacy.TensorType = getattr(legacy, self.rpartition(".")[2])
        return on_the_host(*data).cuda()

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.type() == self


def set_default_tensor_type(t: legacy.TensorType | str) -> None:
    if "cuda" in str(t):
        raise UnsupportedError("set_default_tensor_type: a new tensor is on the CPU, unless it is given `device=`.")
    set_default_dtype(empty(0).type(t).dtype)


GPU_TYPES = {name: GpuTensorType(f"torch.cuda.{name}") for name in legacy.__all__ if name.endswith("Tensor")}
