"""Kullback-Leibler divergences in closed form."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance
from pydl.distributions._composed import Independent, TransformedDistribution
from pydl.distributions._continuous import Exponential, Laplace, Normal, Uniform
from pydl.distributions._discrete import Bernoulli, Categorical, Geometric, OneHotCategorical, Poisson
from pydl.distributions._distribution import Distribution
from pydl.distributions._gamma import Beta, Dirichlet, Gamma, log_beta, mean_logarithm
from pydl.distributions._multivariate_normal import MultivariateNormal
from pydl.distributions.utils import sum_rightmost
from pydl.errors import UnsupportedError
from pydl.nn.functional import logsigmoid

__all__ = ["kl_divergence", "register_kl"]

_Formula = TypeVar("_Formula", bound=Callable[[Any, Any], Tensor])
_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Formula], _Formula]:
    """A decorator that makes `formula(p, q)` the divergence for these two classes, and their subclasses."""

    def register(formula: _Formula) -> _Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def _no_formula(p: Distribution, q: Distribution) -> UnsupportedError:
    return UnsupportedError(f"kl_divergence: there is no formula for {p!r} and {q!r}. Add one with register_kl.")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of log p(x) - log q(x) over draws of p, for each member of their batches."""
    for first in type(checked_instance("kl_divergence", "p", p, Distribution)).__mro__:
        for second in type(checked_instance("kl_divergence", "q", q, Distribution)).__mro__:
            if formula := _FORMULAS.get((first, second)):
                return formula(p, q)
    raise _no_formula(p, q)


def _term(p: Tensor, q: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """p log(p / q). Masking the logarithms, not the product, keeps NaN out of the gradient of an impossible class."""
    return (p * (log_p - log_q).where((p > 0) & (q > 0), 0)).masked_fill((p > 0) & (q == 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli | Geometric, q: Bernoulli | Geometric) -> Tensor:
    def failure(each: Bernoulli | Geometric) -> Tensor:
        return 1 - each.probs if each._given == "probs" else (-each.logits).sigmoid()

    ones = _term(p.probs, q.probs, logsigmoid(p.logits), logsigmoid(q.logits))
    return ones + _term(failure(p), failure(q), logsigmoid(-p.logits), logsigmoid(-q.logits))


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _bernoulli(p, q) / p.probs


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Categorical | OneHotCategorical, q: Categorical | OneHotCategorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits, q.logits).sum(-1)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + shift.square() - 1) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-distance / p.scale).exp() + distance / q.scale - 1 - ratio.log()


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


def _from_normal(p: Distribution, q: Normal) -> Tensor:
    """The mean of a normal's log density needs only two moments of p."""
    return q.entropy() - p.entropy() + ((p.variance + (p.mean - q.loc).square()) / q.variance - 1) / 2


_FORMULAS.update({(kind, Normal): _from_normal for kind in (Beta, Exponential, Gamma, Laplace, Uniform)})


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * mean_logarithm(a)).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise _no_formula(p, q)
    squares = sum(q._whitened(part).square().sum((-2, -1)) for part in (p._factor, (p.loc - q.loc).unsqueeze(-1)))
    return q._half_log_determinant() - p._half_log_determinant() + (squares - p.event_shape[0]) / 2


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_formula(p, q)
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_formula(p, q)
    return kl_divergence(p.base_dist, q.base_dist)
