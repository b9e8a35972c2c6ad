"""Orders in which to visit a dataset. Each is lazy, and a random one draws once a pass from its generator."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from pydl import _exports
from pydl._core.ops.creation import from_numpy
from pydl._core.ops.random import Generator
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, UnsupportedError
from pydl.nn._module.arguments import checked_size
from pydl.utils.data._generators import draw_seed

_Index = TypeVar("_Index", covariant=True)
_CHUNK = 4096  # How many indices exist as Python integers at a time.


def _private_stream(generator: Generator | None) -> np.random.Generator:
    """One draw decides a whole pass, so its order does not depend on what else draws meanwhile, or on prefetching."""
    return np.random.default_rng(draw_seed(generator))


def _chunk_sizes(total: int, size: int = _CHUNK) -> Iterator[int]:
    return (min(size, total - start) for start in range(0, total, size))


def _one_by_one(arrays: Iterable[NDArray[Any]]) -> Iterator[int]:
    chunks = (array[start : start + _CHUNK].tolist() for array in arrays for start in range(0, len(array), _CHUNK))
    return chain.from_iterable(chunks)


def _vector(sampler: object, name: str, values: Any) -> NDArray[np.float64]:
    needed = f"{type(sampler).__name__}: `{name}` must be a flat sequence of finite numbers, none negative."
    try:
        vector = np.array(values.numpy(force=True) if isinstance(values, Tensor) else values, np.float64)
    except (TypeError, ValueError):
        raise DTypeError(needed) from None
    if vector.ndim != 1 or not np.all(np.isfinite(vector) & (vector >= 0)):
        raise ArgumentError(needed)
    return vector


class Sampler(Generic[_Index]):
    """The base class. Define `__iter__`, and `__len__` if the loader is to have a length."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """`data_source` is for older subclasses that pass it on. It is not kept."""

    def __iter__(self) -> Iterator[_Index]:
        raise UnsupportedError(f"{type(self).__name__} does not define __iter__().")


class SequentialSampler(Sampler[int]):
    """0, 1, 2, ... for each example of `data_source`."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices, by default as many as there are. Without `replacement`, one shuffle follows another."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise DTypeError(f"RandomSampler: `replacement` must be True or False, not {replacement!r}.")
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else checked_size(self, "num_samples", num_samples, 1)
        self._size()

    def _size(self) -> int:
        if len(self.data_source) == 0:
            raise ArgumentError("RandomSampler: the dataset is empty, so there is nothing to draw.")
        return len(self.data_source)

    @property
    def num_samples(self) -> int:
        """How many indices a pass has: the number given, or else the present length of `data_source`."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, stream = self._size(), _private_stream(self.generator)
        if self.replacement:
            return _one_by_one(stream.integers(size, size=count) for count in _chunk_sizes(self.num_samples))
        return _one_by_one(stream.choice(size, count, replace=False) for count in _chunk_sizes(self.num_samples, size))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """`indices`, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        order = _private_stream(self.generator).permutation(len(self.indices))
        return map(self.indices.__getitem__, _one_by_one([order]))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = from_numpy(_vector(self, "weights", weights))
        self.num_samples = checked_size(self, "num_samples", num_samples, 1)
        self.replacement, self.generator = replacement, generator
        self._checked_weights()

    def _checked_weights(self) -> NDArray[np.float64]:
        weights, needed = _vector(self, "weights", self.weights), 1 if self.replacement else self.num_samples
        if (positive := np.count_nonzero(weights)) < needed:
            raise ArgumentError(f"WeightedRandomSampler: needs {needed} or more positive weights, but got {positive}.")
        return weights

    def __iter__(self) -> Iterator[int]:
        weights, stream = self._checked_weights(), _private_stream(self.generator)
        if not self.replacement:  # Ranking by log weight plus Gumbel noise is drawing one after another.
            with np.errstate(divide="ignore"):
                scores = np.log(weights) + stream.gumbel(size=len(weights))
            return _one_by_one([np.argsort(-scores)[: self.num_samples]])
        ends = np.cumsum(weights / weights.max())
        ends /= ends[-1]
        return _one_by_one(ends.searchsorted(stream.random(count), "right") for count in _chunk_sizes(len(self)))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """`sampler`'s indices in lists of `batch_size`. With `drop_last`, a shorter last list is left out."""

    def __init__(self, sampler: Sampler[int] | Iterable[int], batch_size: int, drop_last: bool) -> None:
        if not isinstance(drop_last, bool):
            raise DTypeError(f"BatchSampler: `drop_last` must be True or False, not {drop_last!r}.")
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = checked_size(self, "batch_size", batch_size, 1)

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while len(batch := list(islice(indices, self.batch_size))) == self.batch_size:
            yield batch
        if batch and not self.drop_last:
            yield batch

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size  # type: ignore[arg-type]


class BucketBatchSampler(Sampler[list[int]]):
    """Batches of examples of nearly the same length, so that little of each is padding. Use it as `batch_sampler`.

    Each pass shuffles the examples, sorts every `pool_batches` batches' worth by length, and shuffles the batches.
    Without `shuffle`, all examples are sorted, shortest first. Within a batch, the longest comes first.
    """

    def __init__(
        self,
        lengths: Sequence[int] | Tensor,
        batch_size: int,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        pool_batches: int = 100,
        generator: Generator | None = None,
    ) -> None:
        self.lengths = _vector(self, "lengths", lengths)
        self.batch_size = checked_size(self, "batch_size", batch_size, 1)
        self.pool_batches = checked_size(self, "pool_batches", pool_batches, 1)
        self.shuffle, self.drop_last, self.generator = shuffle, drop_last, generator

    def __iter__(self) -> Iterator[list[int]]:
        size, count = self.batch_size, len(self)
        if self.shuffle:
            stream = _private_stream(self.generator)
            # Cut before sorting, or drop_last would always drop the longest.
            order, numbers = stream.permutation(len(self.lengths))[: count * size], stream.permutation(count)
            order = order[np.lexsort((self.lengths[order], np.arange(len(order)) // (size * self.pool_batches)))]
        else:
            order, numbers = np.argsort(self.lengths, kind="stable"), np.arange(count)
        return (order[number * size : (number + 1) * size][::-1].tolist() for number in numbers)

    def __len__(self) -> int:
        return (len(self.lengths) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


_exports.publish(__name__)
