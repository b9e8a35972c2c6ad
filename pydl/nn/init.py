"""Filling parameters with their first values, in place and outside the graph."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pydl import _exports
from pydl._core.ops.creation import from_numpy, makes_placeholders
from pydl._core.ops.random import Generator, rand, randn
from pydl._core.tensor.dtypes import float64
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_choice, checked_floating, checked_integer, checked_number, checked_tensor
from pydl.errors import ArgumentError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pydl.nn._module.module import Module

_Layer = TypeVar("_Layer", bound="Module")
_LINEAR = ("linear", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def _target(op: str, tensor: Tensor, floating: bool = True) -> Tensor:
    return (checked_floating if floating else checked_tensor)(op, "tensor", tensor).detach()


def _to_fill(op: str, tensor: Tensor, floating: bool = True) -> Tensor:
    """Nothing, for a layer that is being built only to be given stored weights."""
    target = _target(op, tensor, floating)
    return target.new_zeros(0) if makes_placeholders() else target


def _assign(tensor: Tensor, values: NDArray[Any]) -> Tensor:
    tensor.detach().copy_(from_numpy(values.reshape(tensor.shape)))
    return tensor


def _shape(op: str, tensor: Tensor, fewest: int, most: float = math.inf, floating: bool = True) -> tuple[int, ...]:
    shape = tuple(_target(op, tensor, floating).shape)
    if not fewest <= len(shape) <= most:
        needed = fewest if fewest == most else f"at least {fewest}" if most == math.inf else f"{fewest} to {most}"
        raise ShapeError(f"{op}: `tensor` must have {needed} dimensions, but its shape is {shape}.")
    return shape


def _calculate_fan_in_and_fan_out(tensor: Tensor, op: str = "init") -> tuple[int, int]:
    """For a weight of shape (out, in, *kernel). Users' layers call this by its PyTorch name."""
    outputs, inputs, *kernel = _shape(op, tensor, 2)
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for `nonlinearity`. `param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ArgumentError(f"calculate_gain: the slope of leaky_relu must be a number, not {slope!r}.")
        slope = checked_number("calculate_gain", "param", slope)
        return math.sqrt(2 / (1 + slope * slope))
    if not isinstance(nonlinearity, str) or nonlinearity not in _GAINS:
        raise ArgumentError(f"calculate_gain: {nonlinearity!r} is not one of {', '.join(_GAINS)}, leaky_relu.")
    return _GAINS[nonlinearity]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform between `a` and `b`."""
    _to_fill("uniform_", tensor).uniform_(a, b, generator=generator)
    return tensor


def _uniform_for_fan_in(layer: Module, fan_in: float) -> None:
    """How most layers start their own parameters: within ± 1 / sqrt(fan_in)."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for parameter in layer.parameters(recurse=False):
        uniform_(parameter, -bound, bound)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """`mean + std * z`, for standard normal draws z."""
    _to_fill("normal_", tensor).normal_(mean, std, generator=generator)
    return tensor


def _standard_normals_within(low: float, high: float, count: int, generator: Generator | None) -> NDArray[Any]:
    """At most `count` draws, by rejection (Robert, 1995). About half or more are kept, however far out the range."""
    if high < 0:
        return -_standard_normals_within(-high, -low, count, generator)
    peak = max(low, 0)
    if peak == 0 and high - low > 2.5:
        draws = randn(count, generator=generator, dtype=float64).numpy()
        return np.compress((low <= draws) & (draws <= high), draws)
    position, chance = rand(2, count, generator=generator, dtype=float64).numpy()
    rate = peak / 2 + math.hypot(peak, 2) / 2
    if peak == 0 or (high - low) * rate < 1:
        draws = low + position * (high - low)
        return np.compress(chance <= np.exp((peak - draws) * (peak + draws) / 2), draws)
    draws = low - np.log1p(-position) / rate
    return np.compress((draws <= high) & (chance <= np.exp(-((draws - rate) ** 2) / 2)), draws)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """A normal distribution cut to [a, b]. The bounds are values, not multiples of `std`."""
    mean = checked_number("trunc_normal_", "mean", mean)
    std = checked_number("trunc_normal_", "std", std)
    a = checked_number("trunc_normal_", "a", a)
    b = checked_number("trunc_normal_", "b", b)
    values, filled = np.empty(_target("trunc_normal_", tensor).numel()), 0
    low, high = ((a - mean) / std, (b - mean) / std) if 0 < std < math.inf else (math.nan, math.nan)
    if not (low <= high and low < 1e12 and high > -1e12):
        raise ArgumentError(
            f"trunc_normal_: need a finite mean, std > 0, and a <= b within reach of the mean, "
            f"not mean={mean}, std={std}, a={a}, b={b}."
        )
    while filled < len(values):
        draws = _standard_normals_within(low, high, len(values) - filled, generator)
        values[filled : filled + len(draws)] = draws
        filled += len(draws)
    return _assign(tensor, np.clip(values * std + mean, a, b))


def constant_(tensor: Tensor, val: float) -> Tensor:
    """`val` in every element."""
    _to_fill("constant_", tensor, floating=False).fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """0 in every element."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """1 in every element."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, cut or padded with zeros to `tensor`'s shape."""
    rows, columns = _shape("eye_", tensor, 2, 2, floating=False)
    return _assign(tensor, np.eye(rows, columns, dtype=np.uint8))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes as many channels of each group as it can through unchanged."""
    groups = checked_integer("dirac_", "groups", groups)
    outputs, inputs, *kernel = shape = _shape("dirac_", tensor, 3, 5, floating=False)
    if groups < 1 or outputs % groups:
        raise ArgumentError(f"dirac_: `groups` must divide the {outputs} output channels, but it is {groups}.")
    values = np.zeros(shape, np.uint8)
    if values.size:
        centre: Any = (..., *(size // 2 for size in kernel))
        values[centre] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return _assign(tensor, values)


def _xavier_std(op: str, tensor: Tensor, gain: float) -> float:
    gain = checked_number(op, "gain", gain)
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor, op)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform within ± gain sqrt(6 / (fan_in + fan_out))."""
    bound = math.sqrt(3) * _xavier_std("xavier_uniform_", tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal with a standard deviation of gain sqrt(2 / (fan_in + fan_out))."""
    return normal_(tensor, 0, _xavier_std("xavier_normal_", tensor, gain), generator)


def _kaiming_std(op: str, tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor, op), strict=True))
    fan = fans[checked_choice(op, "mode", str(mode).lower(), tuple(fans))]
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform within ± gain sqrt(3 / fan). `a` is the slope of "leaky_relu"."""
    bound = math.sqrt(3) * _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal with a standard deviation of gain / sqrt(fan). `a` is the slope of "leaky_relu"."""
    return normal_(tensor, 0, _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """`gain` times a random matrix with orthonormal rows or columns. Dimensions after the first count as one."""
    gain = float(checked_number("orthogonal_", "gain", gain))
    rows, *rest = _shape("orthogonal_", tensor, 2)
    columns = math.prod(rest)
    q, r = np.linalg.qr(randn(max(rows, columns), min(rows, columns), generator=generator, dtype=float64).numpy())
    q *= np.where(np.diagonal(r) < 0, -gain, gain)  # Without these signs, QR favours some matrices.
    return _assign(tensor, q.T if rows < columns else q)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal values, with the share `sparsity` of each column, rounded up, set to zero."""
    sparsity = checked_number("sparse_", "sparsity", sparsity)
    std = checked_number("sparse_", "std", std)
    rows, columns = _shape("sparse_", tensor, 2, 2)
    if not (0 <= sparsity <= 1 and std >= 0):
        raise ArgumentError(f"sparse_: need 0 <= sparsity <= 1 and std >= 0, not {sparsity} and {std}.")
    values = randn(rows, columns, generator=generator, dtype=float64).numpy() * std
    order = rand(rows, columns, generator=generator, dtype=float64).numpy().argsort(0)
    np.put_along_axis(values, order[: math.ceil(sparsity * rows)], 0, axis=0)
    return _assign(tensor, values)


def irnn_(module: _Layer, *, gain: float = 1.0, std: float = 0.001, generator: Generator | None = None) -> _Layer:
    """Start a ReLU RNN or RNNCell as one that keeps its state (Le, Jaitly and Hinton, 2015).

    Recurrent weights become `gain` times the identity, input weights normal with `std`, and biases zero.
    """
    gain = checked_number("irnn_", "gain", gain)
    std = checked_number("irnn_", "std", std)
    if getattr(module, "nonlinearity", None) != "relu":
        raise ArgumentError(f"irnn_: `module` must be an RNN or RNNCell with nonlinearity='relu', not {module!r}.")
    if not (math.isfinite(gain) and 0 <= std < math.inf):
        raise ArgumentError(f"irnn_: need a finite gain and a finite std >= 0, not {gain} and {std}.")
    for name, parameter in module.named_parameters(recurse=False):
        if name.startswith("weight_hh"):
            eye_(parameter).detach().mul_(gain)
        elif name.startswith("weight_ih"):
            normal_(parameter, 0, std, generator)
        elif name.startswith("bias"):
            zeros_(parameter)
    return module


_exports.publish(__name__)
