"""The sets in which a distribution's parameters and values lie."""

from collections.abc import Callable
from typing import TypeAlias

from pydl._core.tensor.tensor import Tensor

__all__ = [
    "Constraint", "boolean", "greater_than", "greater_than_eq", "half_open_interval", "independent", "integer_interval",
    "interval", "less_than", "nonnegative", "nonnegative_integer", "one_hot", "positive", "real", "real_vector",
    "simplex", "unit_interval",
]  # fmt: skip

_Bound: TypeAlias = Tensor | float


class Constraint:
    """`check(value)` has a bool for each event, which is the last `event_dim` dimensions of `value`."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event in `value` lies in the set."""
        raise NotImplementedError


class _Rule(Constraint):
    """`holds` is given the value and `bounds`, and `text` has a place for each bound. Pickle needs `holds` named."""

    def __init__(
        self, text: str, holds: Callable[..., Tensor], *bounds: object, event_dim: int = 0, is_discrete: bool = False
    ) -> None:
        self._text, self._holds, self._bounds = text, holds, bounds
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._holds(value, *self._bounds)

    def __repr__(self) -> str:
        return self._text.format(*self._bounds)


def _is_between(value: Tensor, lower: _Bound, upper: _Bound) -> Tensor:
    return (value >= lower) & (value <= upper)


def _is_from(value: Tensor, lower: _Bound, upper: _Bound) -> Tensor:
    return (value >= lower) & (value < upper)


def _is_whole(value: Tensor, lower: _Bound, upper: _Bound) -> Tensor:
    is_between = _is_between(value, lower, upper)
    return is_between & (value.frac() == 0) if value.is_floating_point() else is_between


def _holds_throughout(value: Tensor, base: Constraint, count: int) -> Tensor:
    return base.check(value).flatten(-count).all(-1) if count else base.check(value)


def _is_number(value: Tensor) -> Tensor:
    return value == value


def _is_simplex(value: Tensor) -> Tensor:
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-5)


def _is_one_hot(value: Tensor) -> Tensor:
    return boolean.check(value).all(-1) & (value.sum(-1) == 1)


def greater_than(lower_bound: _Bound) -> Constraint:
    """x > lower_bound."""
    return _Rule("above {}", Tensor.gt, lower_bound)


def greater_than_eq(lower_bound: _Bound) -> Constraint:
    """x >= lower_bound."""
    return _Rule("at least {}", Tensor.ge, lower_bound)


def less_than(upper_bound: _Bound) -> Constraint:
    """x < upper_bound."""
    return _Rule("below {}", Tensor.lt, upper_bound)


def interval(lower_bound: _Bound, upper_bound: _Bound) -> Constraint:
    """lower_bound <= x <= upper_bound."""
    return _Rule("in [{}, {}]", _is_between, lower_bound, upper_bound)


def half_open_interval(lower_bound: _Bound, upper_bound: _Bound) -> Constraint:
    """lower_bound <= x < upper_bound."""
    return _Rule("in [{}, {})", _is_from, lower_bound, upper_bound)


def integer_interval(lower_bound: _Bound, upper_bound: _Bound) -> Constraint:
    """The whole numbers in an `interval`."""
    return _Rule("whole numbers from {} to {}", _is_whole, lower_bound, upper_bound, is_discrete=True)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """`base_constraint`, throughout that many more dimensions."""
    base, count = base_constraint, reinterpreted_batch_ndims
    return _Rule("{}", _holds_throughout, base, count, event_dim=base.event_dim + count, is_discrete=base.is_discrete)


real: Constraint = _Rule("free of NaN", _is_number)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0), greater_than_eq(0), interval(0, 1)
boolean, nonnegative_integer = integer_interval(0, 1), integer_interval(0, float("inf"))
simplex: Constraint = _Rule("rows of numbers that are at least 0 and sum to 1", _is_simplex, event_dim=1)
one_hot: Constraint = _Rule("rows of zeros with a single 1", _is_one_hot, event_dim=1, is_discrete=True)

real.__doc__ = "Anything but NaN. The infinities pass."
real_vector.__doc__ = "Rows, along the last dimension, that hold no NaN."
positive.__doc__, nonnegative.__doc__, unit_interval.__doc__ = "x > 0.", "x >= 0.", "0 <= x <= 1."
boolean.__doc__, nonnegative_integer.__doc__ = "0 and 1.", "The whole numbers from 0 on."
simplex.__doc__ = "Rows, along the last dimension, of numbers that are at least 0 and sum to 1, within 1e-5."
one_hot.__doc__ = "Rows, along the last dimension, of zeros with a single 1."
