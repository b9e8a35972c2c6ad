"""Random tensors beyond the core's uniform, normal and integer ones, and the default generator's state."""

import math
from collections.abc import Sequence
from typing import TypeVar

from pydl._core.dispatch.op import public_op
from pydl._core.ops.random import Generator, default_generator, rand, randint, randn
from pydl._core.tensor.dtypes import dtype as DType
from pydl._core.tensor.dtypes import float64
from pydl._core.tensor.tensor import Tensor, method
from pydl._ops.arguments import DeviceLike, checked_floating, checked_integer, checked_number, checked_tensor
from pydl._ops.creation import device_or
from pydl._ops.limits import iinfo, numpy_name
from pydl._ops.views import broadcast_shapes
from pydl.errors import ArgumentError

__all__ = [
    "bernoulli", "get_rng_state", "initial_seed", "normal", "rand_like", "randint_like", "randn_like", "seed",
    "set_rng_state",
]  # fmt: skip

_EXACT_INTEGERS = {"float32": 2**24, "float64": 2**53, "bool": 1}
_Function = TypeVar("_Function")


def _random_method(function: _Function) -> _Function:
    return method(function, is_random=True)  # type: ignore[call-arg]


def get_rng_state() -> Tensor:
    """The default generator's position in its stream, as a uint8 tensor."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator at a position that `get_rng_state` returned."""
    default_generator.set_state(new_state)


def initial_seed() -> int:
    """The seed that the default generator was last given, or the unpredictable one that it began with."""
    return default_generator.initial_seed()


def seed() -> int:
    """Give the default generator a fresh, unpredictable seed, and return it."""
    return default_generator.seed()


@public_op(is_random=True)
def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform on [0, 1), in the shape of `input`, and by default with its dtype and device."""
    shape, dtype = checked_tensor("rand_like", "input", input).shape, dtype or input.dtype
    return rand(shape, generator=generator, dtype=dtype, device=device_or(input, device), requires_grad=requires_grad)


@public_op(is_random=True)
def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal draws, in the shape of `input`, and by default with its dtype and device."""
    shape, dtype = checked_tensor("randn_like", "input", input).shape, dtype or input.dtype
    return randn(shape, generator=generator, dtype=dtype, device=device_or(input, device), requires_grad=requires_grad)


@public_op(is_random=True)
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers in [low, high). With one bound, from 0."""
    shape, (low, high) = checked_tensor("randint_like", "input", input).shape, (0, low) if high is None else (low, high)
    dtype, device = dtype or input.dtype, device_or(input, device)
    return randint(low, high, shape, generator=generator, dtype=dtype, device=device, requires_grad=requires_grad)


@public_op(is_random=True)
def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal draws, of the shape of `mean` and `std`, or of `size` if both are numbers. No gradient reaches those."""
    mean = mean.detach() if isinstance(mean, Tensor) else checked_number("normal", "mean", mean)
    std = std.detach() if isinstance(std, Tensor) else checked_number("normal", "std", std)
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if bool(tensors) == (size is not None):
        raise ArgumentError("normal: give `size` if, and only if, `mean` and `std` are both numbers.")
    if not ((std >= 0).all() if isinstance(std, Tensor) else std >= 0):
        raise ArgumentError("normal: `std` must not be negative or NaN.")
    if size is None:
        size, dtype, device = broadcast_shapes(*[each.shape for each in tensors]), tensors[0].dtype, tensors[0].device
    return (randn(size, generator=generator, dtype=dtype, device=device) * std + mean).requires_grad_(requires_grad)


def _coin_flips(like: Tensor, p: Tensor | float, generator: Generator | None) -> Tensor:
    if not (((p >= 0) & (p <= 1)).all() if isinstance(p, Tensor) else 0 <= checked_number("bernoulli", "p", p) <= 1):
        raise ArgumentError("bernoulli: the probabilities must be between 0 and 1.")
    return (rand_like(like, generator=generator, dtype=float64) < p).to(like.dtype)


@_random_method
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability in `input`, or with `p` if given; and else 0."""
    checked_tensor("bernoulli", "input", input)
    return _coin_flips(input, checked_floating("bernoulli", "input", input) if p is None else p, generator)


@_random_method
def bernoulli_(self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Set each element to 1 with probability `p`, and else to 0, and return this tensor."""
    return self.copy_(_coin_flips(self, p, generator))


@_random_method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Waiting times at the rate `lambd`. None is 0, so their logarithms are finite."""
    lambd = checked_number("exponential_", "lambd", lambd)
    if not 0 < lambd < math.inf:
        raise ArgumentError(f"exponential_: `lambd` must be positive, not {lambd}.")
    uniform = rand_like(checked_floating("exponential_", "self", self), generator=generator, dtype=float64)
    return self.copy_(uniform.clamp(min=2.0**-54).log() / -lambd)


@_random_method
def random_(
    self: Tensor, low: int | None = None, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Integers in [low, to). With one bound, from 0; with none, up to the largest that the dtype holds exactly."""
    low = None if low is None else checked_integer("random_", "low", low)
    to = None if to is None else checked_integer("random_", "to", to)
    if low is None and to is None:
        to = (_EXACT_INTEGERS.get(numpy_name(self.dtype)) or iinfo(self.dtype).max) + 1
    return self.copy_(randint_like(self, low or 0, to, generator=generator))
