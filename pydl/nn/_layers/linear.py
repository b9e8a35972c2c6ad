from pydl._core.ops.creation import empty
from pydl._core.tensor.tensor import Tensor
from pydl.nn import functional as F
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn._module.settings import Settings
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
        """Draw the weight and the bias uniformly within `± 1 / sqrt(in_features)`."""
        init._uniform_for_fan_in(self, self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Bilinear(Settings):
    """y[o] = x1^T W[o] x2 + b[o], from (..., in1_features) and (..., in2_features) to (..., out_features)."""

    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__(
            in1_features=checked_size(self, "in1_features", in1_features, 1),
            in2_features=checked_size(self, "in2_features", in2_features),
            out_features=checked_size(self, "out_features", out_features),
        )
        self.weight = Parameter(empty(out_features, in1_features, in2_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(out_features)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within `± 1 / sqrt(in1_features)`."""
        init._uniform_for_fan_in(self, self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class Maxout(Settings):
    """The largest of `num_pieces` linear maps, from (..., in_features) to (..., out_features).

    Piece p of output j is row p * out_features + j of `weight`.
    """

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        num_pieces: int = 4,
        *,
        bias: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__(
            in_features=checked_size(self, "in_features", in_features, 1),
            out_features=checked_size(self, "out_features", out_features, 1),
            num_pieces=checked_size(self, "num_pieces", num_pieces, 1),
        )
        self.weight = Parameter(empty(num_pieces * out_features, in_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(len(self.weight))) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within `± 1 / sqrt(in_features)`."""
        init._uniform_for_fan_in(self, self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias).unflatten(-1, (self.num_pieces, self.out_features)).amax(-2)
