"""The activation functions as layers. `pydl.nn.functional` has their formulas."""

from pydl._core.ops.creation import full
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_ndim, checked_number
from pydl.nn import functional as F
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn._module.settings import Settings
from pydl.nn.parameter import Parameter


class _MayOverwrite(Settings):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class ReLU(_MayOverwrite):
    """max(x, 0), for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class ReLU6(_MayOverwrite):
    """min(max(x, 0), 6), for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


class SELU(_MayOverwrite):
    """`1.0507 * elu(x, alpha=1.6733)`, for each element. The constants keep a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class SiLU(_MayOverwrite):
    """`x * sigmoid(x)`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class Mish(_MayOverwrite):
    """`x * tanh(softplus(x))`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class Hardsigmoid(_MayOverwrite):
    """clamp(x / 6 + 1 / 2, 0, 1), for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_MayOverwrite):
    """`x * clamp(x / 6 + 1 / 2, 0, 1)`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class Sigmoid(Module):
    """1 / (1 + exp(-x)), for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class Tanh(Module):
    """tanh(x), for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class LogSigmoid(Module):
    """-log(1 + exp(-x)), for each element, without overflow."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Softsign(Module):
    """x / (1 + |x|), for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class LeakyReLU(Settings):
    """x if x > 0, and else `negative_slope * x`, for each element."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Settings):
    """x if x > 0, and else `weight * x`. The learned slope is one in all, or one for each channel in dimension 1."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceArgument = None, dtype: DTypeArgument = None
    ) -> None:
        super().__init__(num_parameters=checked_size(self, "num_parameters", num_parameters))
        self.init = init
        self.weight = Parameter(
            full((num_parameters,), float(checked_number("PReLU", "init", init)), dtype=dtype, device=device)
        )

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        self.weight.data.fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class _Exponential(Settings):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class ELU(_Exponential):
    """x if x > 0, and else `alpha * (exp(x) - 1)`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class CELU(_Exponential):
    """x if x > 0, and else `alpha * (exp(x / alpha) - 1)`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class GELU(Settings):
    """x P(Z < x) for a standard normal Z, for each element; or with `approximate="tanh"` the usual fit to it."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class Softplus(Settings):
    """`log(1 + exp(beta * x)) / beta`, for each element. It is taken to be x where `beta * x` exceeds `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Hardtanh(Settings):
    """`clamp(x, min_val, max_val)`, for each element, with a slope of 0 at the bounds."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(Settings):
    """x if x > threshold, and else `value`, for each element."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class GLU(Settings):
    """`a * sigmoid(b)`, for the two halves a and b of `dim`. The result is half as long there."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class _OverClasses(Settings):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class Softmax(_OverClasses):
    """exp(x) / sum(exp(x)) along `dim`. Left out, that is 0 for an input of 0, 1 or 3 dimensions, and else 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_OverClasses):
    """x - log(sum(exp(x))) along `dim`, whose default is that of `Softmax`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class Softmin(_OverClasses):
    """softmax(-x) along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.dim)


class Softmax2d(Module):
    """`Softmax` over the channels of ([batch,] channels, height, width)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(checked_ndim("Softmax2d", "input", input, 3, 4), -3)


class _Shrinking(Settings):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class Hardshrink(_Shrinking):
    """0 where |x| <= lambd, and else x."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(_Shrinking):
    """x moved towards 0 by `lambd`, but not past it."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class Tanhshrink(Module):
    """x - tanh(x)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)
