from pydl._core.ops.creation import empty
from pydl._core.tensor.tensor import Tensor
from pydl.nn import functional as F
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter


class Linear(Module):
    """y = x W^T + b, from (..., in_features) to (..., out_features)."""

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.in_features = checked_size(self, "in_features", in_features)
        self.out_features = checked_size(self, "out_features", out_features)
        self.weight = Parameter(empty(out_features, in_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(out_features)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._uniform_for_fan_in(self, self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
