"""The base class: shapes, and the checks of parameters and values."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from pydl._core.tensor.tensor import Size, Tensor
from pydl._ops.arguments import checked_sizes, checked_tensor, require
from pydl.autograd import no_grad
from pydl.distributions.constraints import Constraint
from pydl.errors import ArgumentError, ShapeError, UnsupportedError

_Self = TypeVar("_Self", bound="Distribution")


class Distribution:
    """A batch of distributions. A draw has the shape `sample_shape + batch_shape + event_shape`, and its `log_prob`
    lacks the last part.

    Unless `validate_args` is False, parameters are checked against `arg_constraints`, and values against `support`.
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = __debug__

    if TYPE_CHECKING:  # A subclass makes each a class attribute or a property.

        def __getattr__(self, name: str) -> Any: ...

    else:
        arg_constraints: Mapping[str, Constraint] = {}
        support: Constraint | None = None

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, value in self._parameters().items():
                self._require_within(self.arg_constraints[name], name, value)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for every distribution that was not given `validate_args`."""
        require("set_default_validate_args", value in (True, False), "value", value, "True or False")
        Distribution._validate_args = value

    def _parameters(self) -> dict[str, Tensor]:
        """Those that are held, and not those that a lazy property has yet to compute."""
        return {name: held for name in self.arg_constraints if isinstance(held := vars(self).get(name), Tensor)}

    def _require_within(self, constraint: Constraint, name: str, value: Tensor) -> None:
        if not constraint.check(value.detach()).all():
            raise ArgumentError(f"{type(self).__name__}: `{name}` must be {constraint!r}, but it is {value.detach()}.")

    def _validate_sample(self, value: Tensor) -> None:
        shape, own = tuple(checked_tensor(type(self).__name__, "value", value).shape), self._extended_shape()
        events = len(self._event_shape)
        is_alike = all(1 in pair or pair[0] == pair[1] for pair in zip(shape[::-1], own[::-1], strict=False))
        if not is_alike or (events and shape[-events:] != self._event_shape):
            raise ShapeError(
                f"{type(self).__name__}: `value` has shape {shape}, which does not fit a batch of shape "
                f"{tuple(self._batch_shape)} and events of shape {tuple(self._event_shape)}."
            )
        if self.support is not None:
            self._require_within(self.support, "value", value)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        sizes = checked_sizes(type(self).__name__, (sample_shape,)) if sample_shape != () else ()
        return Size((*sizes, *self._batch_shape, *self._event_shape))

    def _lack(self, name: str) -> NoReturn:
        raise UnsupportedError(f"{type(self).__name__} has no `{name}`.")

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch, each of whose members has parameters of its own."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one member of the batch: () for a number."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value of a draw, of shape `batch_shape + event_shape`."""
        self._lack("mean")

    @property
    def mode(self) -> Tensor:
        """The value with the highest density or probability, of shape `batch_shape + event_shape`."""
        self._lack("mode")

    @property
    def variance(self) -> Tensor:
        """The expected (x - mean)^2 of each element of a draw x, of shape `batch_shape + event_shape`."""
        self._lack("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, without a gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are a differentiable function of the parameters."""
        self._lack("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, of each event in `value`."""
        self._lack("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """P(X <= value)."""
        self._lack("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        self._lack("icdf")

    def entropy(self) -> Tensor:
        """The mean of -log_prob, of shape `batch_shape`."""
        self._lack("entropy")

    def perplexity(self) -> Tensor:
        """exp(entropy)."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension. Unless `expand`, the batch's dimensions have size 1."""
        self._lack("enumerate_support")

    def _for_each_in_batch(self, values: Tensor, expand: bool) -> Tensor:
        values = values.reshape(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    def expand(self: _Self, batch_shape: Sequence[int]) -> _Self:
        """The same distribution, with its parameters broadcast to a larger batch."""
        wider = copy.copy(self)
        wider._batch_shape = Size(batch_shape)
        for name, value in self._parameters().items():
            vars(wider)[name] = value.expand((*batch_shape, *value.shape[len(self._batch_shape) :]))
        for name, base in vars(self).items():
            if isinstance(base, Distribution):
                vars(wider)[name] = base.expand((*batch_shape, *base.batch_shape[len(self._batch_shape) :]))
        return wider

    def __repr__(self) -> str:
        parts = [repr(base) for base in vars(self).values() if isinstance(base, Distribution)]
        for name, value in self._parameters().items():
            parts.append(f"{name}: {value.item() if value.numel() == 1 else value.shape}")
        return f"{type(self).__name__}({', '.join(parts)})"
