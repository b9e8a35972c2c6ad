"""Distributions of one real number that are a shift and a stretch of a standard one."""

import math
from collections.abc import Sequence
from typing import ClassVar

from pydl._core.ops.creation import zeros_like
from pydl._core.tensor.tensor import Tensor
from pydl.distributions import constraints
from pydl.distributions._distribution import Distribution
from pydl.distributions.constraints import Constraint
from pydl.distributions.utils import broadcast_all, standard_normal, uniform
from pydl.special import ndtr, ndtri

__all__ = ["Cauchy", "Exponential", "Gumbel", "Laplace", "Normal", "Uniform"]

EULER = 0.5772156649015329
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _Stretched(Distribution):
    """x = loc + scale z. A subclass describes z: its log density, CDF, inverse CDF, and these four numbers."""

    loc: Tensor
    scale: Tensor
    has_rsample = True
    _z_mean: ClassVar[float] = 0.0
    _z_mode: ClassVar[float] = 0.0
    _z_variance: ClassVar[float]
    _z_entropy: ClassVar[float]

    def _z_log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _z_cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _z_icdf(self, p: Tensor) -> Tensor:
        raise NotImplementedError

    def _z_draw(self, shape: tuple[int, ...]) -> Tensor:
        return self._z_icdf(uniform(shape, self.scale))

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._z_mean if self._z_mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc + self.scale * self._z_mode if self._z_mode else self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._z_variance

    @property
    def stddev(self) -> Tensor:
        return self.scale * math.sqrt(self._z_variance)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._z_draw(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._z_log_density((self._checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._z_cdf((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._z_icdf(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._z_entropy


class _LocationScale(_Stretched):
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)


class Normal(_LocationScale):
    """The density exp(-z² / 2) / (scale √(2π)), where z = (x - loc) / scale."""

    _z_variance, _z_entropy = 1.0, 0.5 + LOG_ROOT_TWO_PI

    def _z_log_density(self, z: Tensor) -> Tensor:
        return z.square() * -0.5 - LOG_ROOT_TWO_PI

    def _z_cdf(self, z: Tensor) -> Tensor:
        return ndtr(z)

    def _z_icdf(self, p: Tensor) -> Tensor:
        return ndtri(p)

    def _z_draw(self, shape: tuple[int, ...]) -> Tensor:
        return standard_normal(shape, self.scale)


class Laplace(_LocationScale):
    """The density exp(-|z|) / (2 scale), where z = (x - loc) / scale."""

    _z_variance, _z_entropy = 2.0, 1 + math.log(2)

    def _z_log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _z_cdf(self, z: Tensor) -> Tensor:
        return (z.clamp(max=0).exp() / 2).where(z < 0, 1 - (-z.where(z >= 0, 0)).exp() / 2)

    def _z_icdf(self, p: Tensor) -> Tensor:
        is_low = p < 0.5
        distance = (2 * p.where(is_low, 1 - p)).log()
        return distance.where(is_low, -distance)


class Cauchy(_LocationScale):
    """The density 1 / (π scale (1 + z²)), where z = (x - loc) / scale. Its mean is NaN."""

    _z_mean, _z_variance, _z_entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _z_log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _z_cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _z_icdf(self, p: Tensor) -> Tensor:
        return (math.pi * (p - 0.5)).tan()


class Gumbel(_LocationScale):
    """The density exp(-z - exp(-z)) / scale, where z = (x - loc) / scale."""

    _z_mean, _z_variance, _z_entropy = EULER, math.pi**2 / 6, 1 + EULER

    def _z_log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _z_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _z_icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()


class Exponential(_Stretched):
    """The density rate exp(-rate x), for x >= 0."""

    arg_constraints: ClassVar = {"rate": constraints.positive}
    support = constraints.nonnegative
    _z_mean, _z_variance, _z_entropy = 1.0, 1.0, 1.0

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def loc(self) -> Tensor:  # type: ignore[override]
        """0, where the support starts."""
        return zeros_like(self.rate)

    @property
    def scale(self) -> Tensor:  # type: ignore[override]
        """1 / rate."""
        return self.rate.reciprocal()

    def _z_log_density(self, z: Tensor) -> Tensor:
        return -z

    def _z_cdf(self, z: Tensor) -> Tensor:
        return -(-z).expm1()

    def _z_icdf(self, p: Tensor) -> Tensor:
        return -(-p).log1p()


class Uniform(_Stretched):
    """The density 1 / (high - low), for low <= x < high. Its mode is NaN."""

    _z_mean, _z_mode, _z_variance, _z_entropy = 0.5, math.nan, 1 / 12, 0.0

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        """The set that each parameter must lie in: `low` below `high`."""
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Constraint:
        """The interval from `low` to `high`, both included."""
        return constraints.interval(self.low, self.high)

    @property
    def loc(self) -> Tensor:  # type: ignore[override]
        """`low`, where the support starts."""
        return self.low

    @property
    def scale(self) -> Tensor:  # type: ignore[override]
        """high - low."""
        return self.high - self.low

    def log_prob(self, value: Tensor) -> Tensor:
        # Not from z, which can round up to 1 for a value that is inside.
        return (-self.scale.log()).where((self._checked(value) >= self.low) & (value < self.high), -math.inf)

    def _z_cdf(self, z: Tensor) -> Tensor:
        return z.clamp(0, 1)

    def _z_icdf(self, p: Tensor) -> Tensor:
        return p
