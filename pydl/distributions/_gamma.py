"""The gamma distribution, and those whose draws are made from its draws."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from pydl._core.ops.creation import ones_like, tensor
from pydl._core.ops.joining import stack
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_tensor
from pydl._ops.limits import finfo
from pydl.autograd import Function
from pydl.autograd.function import once_differentiable
from pydl.distributions import constraints
from pydl.distributions._distribution import Distribution
from pydl.distributions.utils import broadcast_all, clamp_probs, host_generator, standard_normal, uniform
from pydl.errors import ShapeError

__all__ = ["Beta", "Chi2", "Dirichlet", "Gamma", "StudentT"]

LONGEST_SERIES = 100.0  # Above this concentration, an expansion in its reciprocal is within 1e-4.


def draw_slope(concentration: Tensor, draw: Tensor) -> Tensor:
    """dx/da, for the x that stays at one quantile of Gamma(a, 1): minus the CDF's slope in a, over the density.

    The CDF over the density is the sum over n >= 0 of x^(n + 1) / (a (a + 1) ... (a + n)). Differentiating the CDF
    gives each term the factor log x - ψ(a + n + 1). The terms cancel in the upper tail, hence float64.
    """
    a, x = concentration.double(), draw.double()
    is_large, excess = ~(a <= LONGEST_SERIES), x / a - 1
    expansion = (1 + excess) * (excess.log1p() / excess).where(excess != 0, 1) * (1 + 1 / (6 * a))
    a, x = a.masked_fill(is_large, 1), x.masked_fill(is_large, 1)
    term, factor = x / a, (a + 1).digamma() - x.log()
    total = term * factor
    while (term > 1e-12 * total.abs()).any():
        for _ in range(8):
            a = a + 1
            term, factor = term * x / a, factor + a.reciprocal()
            total = total + term * factor
    return expansion.where(is_large, total).to(draw.dtype)


class _StandardGamma(Function):
    @staticmethod
    def forward(ctx: Any, concentration: Tensor) -> Tensor:
        values = host_generator().standard_gamma(concentration.numpy(force=True), tuple(concentration.shape))
        draw = tensor(values, dtype=concentration.dtype, device=concentration.device)
        ctx.save_for_backward(concentration, draw)
        return draw

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * draw_slope(*ctx.saved_tensors)


def _log_draw(concentration: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Of Gamma(a, 1), as Gamma(a + 1, 1) U^(1/a). For a small a, the draw itself underflows."""
    boosted: Tensor = _StandardGamma.apply((concentration + 1).expand(shape))
    return boosted.log() + uniform(shape, concentration).log() / concentration


def _positive_exp(logarithm: Tensor) -> Tensor:
    return logarithm.exp().clamp(min=finfo(logarithm.dtype).tiny)


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def mean_logarithm(concentration: Tensor) -> Tensor:
    """Of each part of a Dirichlet's draw."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


class Gamma(Distribution):
    """The density rate^a x^(a - 1) exp(-rate x) / Γ(a), for x >= 0, where a is `concentration`."""

    arg_constraints: ClassVar = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _positive_exp(_log_draw(self.concentration, self._extended_shape(sample_shape)) - self.rate.log())

    def log_prob(self, value: Tensor) -> Tensor:
        a, value = self.concentration, self._checked(broadcast_all(value)[0])
        return a * self.rate.log() + (a - 1).xlogy(value) - self.rate * value - a.lgamma()

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() + (1 - a) * a.digamma() - self.rate.log()


class Chi2(Gamma):
    """Gamma(df / 2, 1 / 2)."""

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(broadcast_all(df)[0] / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom: twice `concentration`."""
        return self.concentration * 2


class Dirichlet(Distribution):
    """The density Π x^(a - 1) / B(a) of rows x that sum to 1, where a is the last dimension of `concentration`."""

    arg_constraints: ClassVar = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not checked_tensor("Dirichlet", "concentration", concentration).ndim:
            raise ShapeError("Dirichlet: `concentration` must have at least one dimension.")
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = excess.new_zeros(excess.shape)  # If every concentration is below 1, each corner is a mode.
        corner[..., 0] = 1
        return corner.where((self.concentration < 1).all(-1, keepdim=True), excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _positive_exp(_log_draw(self.concentration, self._extended_shape(sample_shape)).log_softmax(-1))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * mean_logarithm(self.concentration)).sum(-1)


class Beta(Distribution):
    """The density x^(a - 1) (1 - x)^(b - 1) / B(a, b) on [0, 1], where a is `concentration1` and b `concentration0`."""

    arg_constraints: ClassVar = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draw = self._dirichlet.rsample(sample_shape)[..., 0]
        return draw.minimum(clamp_probs(ones_like(draw)))  # The density at 1 is 0 or infinite.

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(Distribution):
    """The density (1 + z² / df)^(-(df + 1) / 2) / (scale √df B(df / 2, 1 / 2)), where z = (x - loc) / scale."""

    arg_constraints: ClassVar = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        """`loc`, or NaN where df <= 1."""
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """scale² df / (df - 2). It is infinite where 1 < df <= 2, and NaN below that."""
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def _log_normaliser(self) -> Tensor:
        half = self.df / 2
        return self.scale.log() + (self.df * math.pi).log() / 2 + half.lgamma() - (half + 0.5).lgamma()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        spread = ((half.log() - _log_draw(half, shape)) / 2).exp()
        return self.loc + self.scale * spread * standard_normal(shape, half)

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return (z.square() / self.df).log1p() * (self.df + 1) / -2 - self._log_normaliser()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return self._log_normaliser() + (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
