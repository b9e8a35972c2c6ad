"""`torch.cuda.FloatTensor` and its kin, which older scripts name whether or not there is a GPU."""

from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._ops import legacy


class GpuTensorType(str):
    """As a string, it is what `Tensor.type` takes and returns."""

    def __call__(self, *data: Any) -> Tensor:
        on_the_host: legacy.TensorType = getattr(legacy, self.rpartition(".")[2])
        return on_the_host(*data).cuda()

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.type() == self


GPU_TYPES = {name: GpuTensorType(f"torch.cuda.{name}") for name in legacy.__all__ if name.endswith("Tensor")}
