"""What distributions share, and what one of your own may need."""

import functools
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from pydl._core.ops.creation import tensor
from pydl._core.ops.random import rand, randint, randn
from pydl._core.tensor.dtypes import dtype as DType
from pydl._core.tensor.dtypes import get_default_dtype
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import DeviceLike
from pydl._ops.limits import finfo
from pydl._ops.views import broadcast_tensors
from pydl.autograd import enable_grad
from pydl.errors import DTypeError, kind_of

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

_Value = TypeVar("_Value")


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the device of the first tensor, and its dtype if that is floating."""
    for value in values:
        if not isinstance(value, Tensor | Real):
            raise DTypeError(f"A distribution's parameters must be tensors or numbers, not {kind_of(value)}.")
    first = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = first.dtype if first is not None and first.is_floating_point() else get_default_dtype()
    device = None if first is None else first.device
    tensors = [each if isinstance(each, Tensor) else tensor(each, dtype=dtype, device=device) for each in values]
    tensors = [each if each.is_floating_point() else each.to(dtype) for each in tensors]
    return tuple(tensors if len({each.shape for each in tensors}) == 1 else broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Kept within [eps, 1 - eps], for the eps of their dtype."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid if `is_binary`, and else the softmax of the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """log(p / (1 - p)) if `is_binary`, and else log p, of the clamped probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def lazy_property(compute: Callable[[Any], _Value]) -> "functools.cached_property[_Value]":
    """A property that is computed once. It keeps its gradient even if it is first read under `no_grad`."""

    @functools.wraps(compute)
    def recorded(self: Any) -> _Value:
        with enable_grad():
            return compute(self)

    return functools.cached_property(recorded)


def sum_rightmost(value: Tensor, count: int) -> Tensor:
    return value.sum(list(range(-count, 0))) if count else value


def uniform(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Never 0 or 1, so that an inverse CDF of it is finite."""
    return rand(shape, dtype=like.dtype, device=like.device).clamp(min=finfo(like.dtype).eps / 4)


def standard_normal(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return _standard_normal(shape, like.dtype, like.device)


def _standard_normal(shape: tuple[int, ...], dtype: DType, device: DeviceLike) -> Tensor:
    """Private in PyTorch too, but truncated normals of people's own import it."""
    return randn(shape, dtype=dtype, device=device)


def host_generator() -> np.random.Generator:
    """For the draws that only NumPy has. Its seed comes from pydl's stream, so `manual_seed` repeats them."""
    return np.random.default_rng(randint(2**63 - 1, (2,)).tolist())
