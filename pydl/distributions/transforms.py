"""Invertible functions of a random variable, with the logarithms of their slopes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydl._core.ops.creation import zeros_like
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance, require
from pydl._ops.limits import finfo
from pydl._ops.views import broadcast_shapes
from pydl.distributions import constraints
from pydl.distributions.constraints import Constraint
from pydl.distributions.utils import broadcast_all, sum_rightmost
from pydl.nn.functional import logsigmoid

__all__ = ["AffineTransform", "ComposeTransform", "ExpTransform", "SigmoidTransform", "TanhTransform", "Transform"]


class Transform:
    """y = f(x), for events of one shape. A subclass defines `_call`, `_inverse`, `log_abs_det_jacobian`, `domain` and
    `codomain`; and if f is monotonic, `sign`.

    With `cache_size=1` it remembers the last pair, so that the inverse of its last result is exact.
    """

    bijective = False

    if TYPE_CHECKING:  # A subclass makes `domain`, `codomain` and `sign` class attributes or properties.

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, cache_size: int = 0) -> None:
        require(self, cache_size in (0, 1), "cache_size", cache_size, "0 or 1")
        self._cache_size = cache_size
        self._last: tuple[Tensor, Tensor] | None = None
        super().__init__()

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |dy/dx|, for each event."""
        raise NotImplementedError

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of y, for an x of this shape. Parameters may broadcast it."""
        return shape

    def _paired(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        self._last = (x, y) if self._cache_size else None
        return x, y

    def __call__(self, x: Tensor) -> Tensor:
        return (self._last if self._last and self._last[0] is x else self._paired(x, self._call(x)))[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        return (self._last if self._last and self._last[1] is y else self._paired(self._inverse(y), y))[0]

    @property
    def inv(self) -> "Transform":
        """The transform from y back to x."""
        return _Inverse(self)

    @property
    def event_dim(self) -> int:
        """How many last dimensions make up one event."""
        return int(self.domain.event_dim)

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self._forward, self.bijective = forward, forward.bijective
        self.domain, self.codomain = forward.codomain, forward.domain

    @property
    def sign(self) -> Any:
        return self._forward.sign

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._forward.forward_shape(shape)

    @property
    def inv(self) -> Transform:
        return self._forward

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)


class _Rising(Transform):
    """A function of each element, without parameters."""

    bijective, sign, domain = True, 1, constraints.real

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))


class ExpTransform(_Rising):
    """y = exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """y = 1 / (1 + exp(-x)), kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        limits = finfo(x.dtype)
        return x.sigmoid().clamp(limits.tiny, 1 - limits.eps)

    def _inverse(self, y: Tensor) -> Tensor:
        limits = finfo(y.dtype)
        return y.clamp(limits.tiny, 1 - limits.eps).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class TanhTransform(_Rising):
    """y = tanh(x). It rounds to ±1 for a large x, so use `cache_size=1` for the `log_prob` of a draw."""

    codomain = constraints.interval(-1, 1)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + logsigmoid(2 * x) + logsigmoid(-2 * x)


class AffineTransform(Transform):
    """y = loc + scale x. The last `event_dim` dimensions are one event."""

    bijective = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    @property
    def sign(self) -> Tensor | float:
        """The sign of `scale`: 1 where y rises with x, and -1 where it falls."""
        return self.scale.sign() if isinstance(self.scale, Tensor) else math.copysign(1, self.scale)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return broadcast_shapes(shape, *(each.shape for each in (self.loc, self.scale) if isinstance(each, Tensor)))

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class ComposeTransform(Transform):
    """Each of `parts` in turn. An event is the largest of theirs."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [checked_instance(self, "parts", part, Transform) for part in parts]
        self.bijective = all(part.bijective for part in self.parts)

    def _for_an_event(self, constraint: Constraint) -> Constraint:
        event_dim = max((part.event_dim for part in self.parts), default=0)
        return constraints.independent(constraint, event_dim - constraint.event_dim)

    @property
    def domain(self) -> Constraint:
        """The set that x lies in: that of the first part, throughout an event."""
        return self._for_an_event(self.parts[0].domain if self.parts else constraints.real)

    @property
    def codomain(self) -> Constraint:
        """The set that y lies in: that of the last part, throughout an event."""
        return self._for_an_event(self.parts[-1].codomain if self.parts else constraints.real)

    @property
    def sign(self) -> Any:
        """The product of the parts' signs: 1 where y rises with x, and -1 where it falls."""
        return math.prod(part.sign for part in self.parts)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part._inv_call(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = sum_rightmost(zeros_like(x), self.event_dim)
        for part in self.parts:
            before, x = x, part(x)
            total = total + sum_rightmost(part.log_abs_det_jacobian(before, x), self.event_dim - part.event_dim)
        return total
