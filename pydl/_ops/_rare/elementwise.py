"""Element-wise functions and comparisons."""

import math

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.ops.creation import zeros_like
from pydl._core.ops.formulas import on_arrays
from pydl._core.ops.pointwise import binary
from pydl._core.tensor.dtypes import bool_, float64, promote_types
from pydl._core.tensor.tensor import Tensor, method
from pydl._ops.arguments import as_floats, checked_integer, checked_number, checked_tensor, require
from pydl.errors import DTypeError

_MAX_GAMMA_DIMENSION = 2**16

_copysign = binary("copysign", lambda a, y: a.sign() * y.sign(), lambda g: zeros_like(g))
# These two never see floats, so their slopes are not used.
_gcd = binary("gcd", lambda g: g, None, on_integers=True)
_lcm = binary("lcm", lambda g: g, None, on_integers=True)


@method
def isposinf(input: Tensor) -> Tensor:
    """input == inf."""
    return checked_tensor("isposinf", "input", input) == math.inf


@method
def isneginf(input: Tensor) -> Tensor:
    """input == -inf."""
    return checked_tensor("isneginf", "input", input) == -math.inf


@method
def isreal(input: Tensor) -> Tensor:
    """True everywhere, since no dtype is complex."""
    return checked_tensor("isreal", "input", input).new_ones(input.shape, dtype=bool_)


@method
def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, or is -0.0."""
    return on_arrays("signbit", lambda xp, x: [xp.signbit(x)], (as_floats("signbit", "input", input),))[0]


@method
def positive(input: Tensor) -> Tensor:
    """`input` itself."""
    return checked_tensor("positive", "input", input)


@method
def copysign(input: Tensor, other: Tensor | float) -> Tensor:
    """|input|, with the sign of `other`."""
    return _copysign(checked_tensor("copysign", "input", input), other)


@method
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, `values` at zero, and 1 above."""
    steps = (checked_tensor("heaviside", "input", input) > 0).to(input.dtype)
    return where(input == 0, checked_tensor("heaviside", "values", values), steps)


@method
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """`maximum`, but a NaN gives way to the other operand."""
    is_first = (checked_tensor("fmax", "input", input) >= checked_tensor("fmax", "other", other)) | other.isnan()
    return where(is_first, input, other)


@method
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """`minimum`, but a NaN gives way to the other operand."""
    is_first = (checked_tensor("fmin", "input", input) <= checked_tensor("fmin", "other", other)) | other.isnan()
    return where(is_first, input, other)


@method
def float_power(input: Tensor | float, exponent: Tensor | float) -> Tensor:
    """input^exponent in float64."""
    if isinstance(input, Tensor):
        return input.to(float64).pow(exponent.to(float64) if isinstance(exponent, Tensor) else exponent)
    if not isinstance(exponent, Tensor):
        raise DTypeError("float_power: `input` or `exponent` must be a Tensor.")
    return exponent.new_tensor(checked_number("float_power", "input", input), dtype=float64) ** exponent.to(float64)


@public_op
def rsub(input: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """other - alpha * input."""
    x, alpha = checked_tensor("rsub", "input", input), checked_number("rsub", "alpha", alpha)
    if isinstance(other, Tensor) and x.is_floating_point():
        return other.sub(x, alpha=alpha)
    return (x * alpha).neg().add(other)


@method
def deg2rad(input: Tensor) -> Tensor:
    """input * pi / 180."""
    return checked_tensor("deg2rad", "input", input) * (math.pi / 180)


@method
def rad2deg(input: Tensor) -> Tensor:
    """input * 180 / pi."""
    return checked_tensor("rad2deg", "input", input) * (180 / math.pi)


@method
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """log2(2^input + 2^other)."""
    first, second = checked_tensor("logaddexp2", "input", input), checked_tensor("logaddexp2", "other", other)
    return (first * math.log(2)).logaddexp(second * math.log(2)) / math.log(2)


@method
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The multivariate log-gamma function: p (p - 1) log(pi) / 4 + the sum of lgamma(input - i / 2) for i < p."""
    x, p = as_floats("mvlgamma", "input", input), checked_integer("mvlgamma", "p", p)
    require("mvlgamma", 1 <= p <= _MAX_GAMMA_DIMENSION, "p", p, f"from 1 to {_MAX_GAMMA_DIMENSION}")
    halves = x.new_tensor([i / 2 for i in range(p)])
    return (x.unsqueeze(-1) - halves).lgamma().sum(-1) + p * (p - 1) * math.log(math.pi) / 4


def _as_integers(op: str, input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    dtype = promote_types(checked_tensor(op, "input", input).dtype, checked_tensor(op, "other", other).dtype)
    if dtype.is_floating_point or dtype is bool_:
        raise DTypeError(f"{op}: the operands must hold integers, not {dtype}.")
    return input.to(dtype), other.to(dtype)


@method
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of integers."""
    return _gcd(*_as_integers("gcd", input, other))


@method
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of integers."""
    return _lcm(*_as_integers("lcm", input, other))
