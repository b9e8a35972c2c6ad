"""Distributions that are made of others."""

import math
from collections.abc import Sequence
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance, checked_integer, require
from pydl._ops.views import broadcast_shapes
from pydl.autograd import no_grad
from pydl.distributions import constraints
from pydl.distributions._continuous import Normal
from pydl.distributions._discrete import Categorical, Classes, Coins
from pydl.distributions._distribution import Distribution
from pydl.distributions.constraints import Constraint
from pydl.distributions.transforms import ComposeTransform, ExpTransform, SigmoidTransform, Transform
from pydl.distributions.utils import broadcast_all, sum_rightmost, uniform
from pydl.errors import ShapeError
from pydl.nn.functional import logsigmoid

__all__ = [
    "Independent", "LogNormal", "MixtureSameFamily", "RelaxedBernoulli", "RelaxedOneHotCategorical",
    "TransformedDistribution",
]  # fmt: skip


class Independent(Distribution):
    """`base_distribution`, with the last dimensions of its batch as one event: `log_prob` sums over them."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        self.base_dist = base = checked_instance(self, "base_distribution", base_distribution, Distribution)
        count = checked_integer("Independent", "reinterpreted_batch_ndims", reinterpreted_batch_ndims)
        most = len(base.batch_shape)
        require(self, 0 <= count <= most, "reinterpreted_batch_ndims", count, f"from 0 to {most}")
        self.reinterpreted_batch_ndims, self.has_rsample, shape = count, base.has_rsample, base._extended_shape()
        super().__init__(shape[: most - count], shape[most - count :], validate_args)

    @property
    def support(self) -> Constraint | None:
        """That of the base distribution, throughout an event."""
        base = self.base_dist.support
        return base and constraints.independent(base, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


class TransformedDistribution(Distribution):
    """That of y = f(x), where x is a draw of `base_distribution` and f is `transforms` in turn.

    log p(y) = log p(x) - log |dy/dx|.
    """

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        base = checked_instance(self, "base_distribution", base_distribution, Distribution)
        whole = ComposeTransform(transforms if isinstance(transforms, Sequence) else [transforms])
        shape = whole.forward_shape(base._extended_shape())
        if shape != base._extended_shape():
            base = base.expand(shape[: len(shape) - len(base.event_shape)])
        if whole.event_dim > len(base.event_shape):
            base = Independent(base, whole.event_dim - len(base.event_shape))
        self.base_dist, self.transforms, self.has_rsample = base, whole.parts, base.has_rsample
        super().__init__(base.batch_shape, base.event_shape, validate_args)

    @property
    def support(self) -> Any:
        """The last transform's `codomain`, throughout an event. Without transforms, the base's support."""
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        return constraints.independent(last, len(self._event_shape) - last.event_dim)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        x, slopes = self._checked(value), []
        for transform in reversed(self.transforms):
            y, x = x, transform.inv(x)
            unsummed = len(self._event_shape) - transform.event_dim
            slopes.append(sum_rightmost(transform.log_abs_det_jacobian(x, y), unsummed))
        return self.base_dist.log_prob(x) - sum(slopes)

    def _if_falling_flipped(self, p: Tensor) -> Tensor:
        sign = ComposeTransform(self.transforms).sign
        return p.where(broadcast_all(p, sign)[1] > 0, 1 - p)

    def cdf(self, value: Tensor) -> Tensor:
        return self._if_falling_flipped(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._if_falling_flipped(value)))


class LogNormal(TransformedDistribution):
    """That of exp(x), where x is a draw of Normal(loc, scale)."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of log(x)."""
        return self.base_dist.mean

    @property
    def scale(self) -> Tensor:
        """The standard deviation of log(x)."""
        return self.base_dist.stddev

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.base_dist.variance / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.base_dist.variance).exp()

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance.expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class MixtureSameFamily(Distribution):
    """p(x) = Σ w(k) p(x | k). The last dimension of `component_distribution`'s batch is k, which
    `mixture_distribution` chooses.
    """

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        weights = checked_instance(self, "mixture_distribution", mixture_distribution, Categorical)
        parts = checked_instance(self, "component_distribution", component_distribution, Distribution)
        if weights.param_shape[-1:] != parts.batch_shape[-1:]:
            raise ShapeError(
                f"MixtureSameFamily: there are {weights.param_shape[-1]} weights, but the components' batch has shape "
                f"{tuple(parts.batch_shape)}."
            )
        *batch, count = broadcast_shapes(weights.param_shape, parts.batch_shape)
        self.mixture_distribution = weights if weights.batch_shape == tuple(batch) else weights.expand(batch)
        self.component_distribution = parts if parts.batch_shape[:-1] == tuple(batch) else parts.expand((*batch, count))
        self._axis = -1 - len(parts.event_shape)  # Of k, in a draw of the components.
        super().__init__(batch, parts.event_shape, validate_args)

    def _over_an_event(self, values: Tensor) -> Tensor:
        return values.reshape(*values.shape, *[1] * len(self._event_shape))

    def _average(self, values: Tensor) -> Tensor:
        return (self._over_an_event(self.mixture_distribution.probs) * values).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)).square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self._over_an_event(self.mixture_distribution.sample(sample_shape).unsqueeze(-1))
        return self.component_distribution.sample(sample_shape).take_along_dim(chosen, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        given_each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._axis))
        return (given_each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(self._checked(value).unsqueeze(self._axis)))


class RelaxedBernoulli(Coins):
    """That of sigmoid((logits + l) / temperature), where l is logistic noise. It nears a `Bernoulli` as it cools."""

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = temperature

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = uniform(self._extended_shape(sample_shape), self._param).logit()
        return SigmoidTransform()((self.logits + noise) / self.temperature)

    def log_prob(self, value: Tensor) -> Tensor:
        squash = SigmoidTransform()
        x, temperature = broadcast_all(squash.inv(self._checked(value)), self.temperature)
        noise = x * temperature - self.logits
        return temperature.log() + logsigmoid(noise) + logsigmoid(-noise) - squash.log_abs_det_jacobian(x, value)


class RelaxedOneHotCategorical(Classes):
    """That of softmax((logits + g) / temperature), where g is Gumbel noise. Its draws near one-hot rows as it cools."""

    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = temperature

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = -(-uniform(self._extended_shape(sample_shape), self._param).log()).log()
        return ((self.logits + noise) / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        logarithms, temperature = broadcast_all(self._checked(value).log(), self.temperature)
        terms = (self.logits - temperature * logarithms).log_softmax(-1) - logarithms
        return terms.sum(-1) + temperature[..., 1:].log().sum(-1) + math.lgamma(value.size(-1))
