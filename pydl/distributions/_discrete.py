"""Distributions of classes and counts."""

import math
from collections.abc import Sequence
from typing import ClassVar

from pydl._core.ops.creation import arange, full, tensor
from pydl._core.ops.random import rand
from pydl._core.tensor.tensor import Size, Tensor
from pydl._ops.arguments import checked_integer, checked_tensor, require
from pydl._ops.creation import eye
from pydl._ops.limits import finfo
from pydl._ops.views import broadcast_shapes
from pydl.distributions import constraints
from pydl.distributions._distribution import Distribution
from pydl.distributions.constraints import Constraint
from pydl.distributions.utils import (
    broadcast_all,
    host_generator,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
    uniform,
)
from pydl.errors import ArgumentError, ShapeError
from pydl.nn.functional import logsigmoid, one_hot

__all__ = [
    "Bernoulli", "Binomial", "Categorical", "Geometric", "Multinomial", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Poisson",
]  # fmt: skip


def finite(logarithms: Tensor) -> Tensor:
    """Without -inf, so that a weight of 0 gives 0 and not NaN."""
    return logarithms.clamp(min=finfo(logarithms.dtype).min)


class _Odds(Distribution):
    """It is given `probs` or `logits`, and computes the other when that is first read."""

    _is_binary: ClassVar[bool]

    def _choose(self, probs: Tensor | float | None, logits: Tensor | float | None) -> Tensor | float:
        self._given, given = ("logits", logits) if probs is None else ("probs", probs)
        if given is None or (probs is not None and logits is not None):
            raise ArgumentError(f"{type(self).__name__}: give either `probs` or `logits`.")
        return given

    @lazy_property
    def probs(self) -> Tensor:
        """The chance of success, or that of each class along the last dimension."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """log(p / (1 - p)) for a chance of success p, or log p for each class along the last dimension."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def _param(self) -> Tensor:
        given: Tensor = vars(self)[self._given]
        return given

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._param.shape


class Coins(_Odds):
    """A chance of success for each member of the batch."""

    arg_constraints: ClassVar = {"probs": constraints.unit_interval, "logits": constraints.real}
    _is_binary = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (given,) = broadcast_all(self._choose(probs, logits))
        vars(self)[self._given] = given
        super().__init__(given.shape, validate_args=validate_args)

    def _log_chance(self, successes: Tensor | float, failures: Tensor | float) -> Tensor:
        """Of one sequence of trials with these counts."""
        return finite(logsigmoid(self.logits)) * successes + finite(logsigmoid(-self.logits)) * failures


class Classes(_Odds):
    """Chances along the last dimension, which are normalised."""

    arg_constraints: ClassVar = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _is_vector: ClassVar[bool] = True  # Whether an event has a number for each class.

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = self._choose(probs, logits)
        (given,) = broadcast_all(checked_tensor(type(self).__name__, self._given, given))
        if not given.ndim:
            raise ShapeError(f"{type(self).__name__}: `{self._given}` must have at least one dimension.")
        vars(self)[self._given] = given.log_softmax(-1) if probs is None else given / given.sum(-1, keepdim=True)
        super().__init__(given.shape[:-1], given.shape[-1:] if self._is_vector else (), validate_args)

    def _draw_classes(self, sample_shape: Sequence[int]) -> Tensor:
        shape = self._extended_shape(sample_shape)[: -1 if self._is_vector else None]
        if not math.prod(shape):
            return full(shape, 0, device=self.probs.device)
        rows = self.probs.detach().reshape(-1, self.probs.size(-1))
        return rows.multinomial(math.prod(shape) // len(rows), replacement=True).T.reshape(shape)

    def _log_chance(self, classes: Tensor) -> Tensor:
        shape = broadcast_shapes(classes.shape, self._batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, classes.expand(shape).unsqueeze(-1)).squeeze(-1)

    def _class_entropy(self) -> Tensor:
        return -(self.probs * finite(self.logits)).sum(-1)


class Bernoulli(Coins):
    """1 with the probability `probs`, which is sigmoid(`logits`), and else 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        """1 where `probs` is above 1 / 2, 0 where it is below, and NaN at a tie."""
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs
        return (rand(self._extended_shape(sample_shape), dtype=probs.dtype, device=probs.device) < probs).to(
            probs.dtype
        )

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self._param.dtype)
        return self._log_chance(value, 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._for_each_in_batch(self._param.new_tensor([0, 1]), expand)


class Binomial(Coins):
    """The number of successes in `total_count` trials: P(k) = C(n, k) p^k (1 - p)^(n - k)."""

    arg_constraints: ClassVar = {"total_count": constraints.nonnegative_integer, **Coins.arg_constraints}

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given, self.total_count = broadcast_all(self._choose(probs, logits), total_count)
        super().__init__(**{self._given: given}, validate_args=validate_args)

    @property
    def support(self) -> Constraint:
        """The whole numbers from 0 to `total_count`."""
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        counts, probs = self.total_count.long().numpy(force=True), self.probs.numpy(force=True)
        return self._param.new_tensor(host_generator().binomial(counts, probs, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self._param.dtype)
        failures = self.total_count - value
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_chance(value, failures)


class Geometric(Coins):
    """The number of failures before the first success: P(k) = (1 - p)^k p."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require_within(constraints.positive, "probs", self.probs)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return self.probs.new_zeros(self._batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach()
        return (uniform(self._extended_shape(sample_shape), probs).log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(1, self._checked(value))

    def entropy(self) -> Tensor:
        return -self._log_chance(1, self.mean)


class Poisson(Distribution):
    """P(k) = rate^k exp(-rate) / k!."""

    arg_constraints: ClassVar = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        counts = host_generator().poisson(self.rate.numpy(force=True), self._extended_shape(sample_shape))
        return self.rate.new_tensor(counts)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self.rate.dtype)
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()


class Categorical(Classes):
    """The class k, an int64, with the probability `probs[..., k]`, which is softmax(`logits`)."""

    has_enumerate_support = True
    _is_vector = False

    @property
    def support(self) -> Constraint:
        """The whole numbers from 0 to one less than the number of classes."""
        return constraints.integer_interval(0, self._param.size(-1) - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, of shape `batch_shape`: classes have neither a mean nor a variance."""
        return self._param.new_full(self._batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self._param.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw_classes(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value).long())

    def entropy(self) -> Tensor:
        return self._class_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._for_each_in_batch(arange(self._param.size(-1), device=self._param.device), expand)


class OneHotCategorical(Classes):
    """A `Categorical` whose draws are rows of zeros with a 1 at the class."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _encoded(self, classes: Tensor) -> Tensor:
        return one_hot(classes, self._param.size(-1)).to(self._param.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self._param.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._encoded(self._draw_classes(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._class_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        given = self._param
        return self._for_each_in_batch(eye(given.size(-1), dtype=given.dtype, device=given.device), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`rsample` has the value of `sample`, and the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Classes):
    """How often each class comes in `total_count` draws: P(x) = n! Π p^x / x!, where n is the sum of x."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = checked_integer("Multinomial", "total_count", total_count)
        require(self, self.total_count >= 0, "total_count", total_count, "0 or more")
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> Constraint:
        """Rows of numbers from 0 to `total_count`. Their sum is not checked."""
        return constraints.independent(constraints.interval(0, self.total_count), 1)

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach().double()
        rows = (probs / probs.sum(-1, keepdim=True)).numpy(force=True)  # NumPy wants a sum within 1e-12 of 1.
        counts = host_generator().multinomial(self.total_count, rows, self._extended_shape(sample_shape)[:-1])
        return tensor(counts, dtype=self._param.dtype, device=self._param.device)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self._param.dtype)
        terms = value * self.logits.where(value != 0, 0) - (value + 1).lgamma()
        return (value.sum(-1) + 1).lgamma() + terms.sum(-1)
