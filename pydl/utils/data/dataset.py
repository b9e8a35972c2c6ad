"""Collections of examples, and ways to join and split them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

from pydl._core.ops.random import Generator, default_generator, randperm
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, IndexRangeError, ShapeError, UnsupportedError, kind_of

__all__ = ["ChainDataset", "ConcatDataset", "Dataset", "IterableDataset", "Subset", "TensorDataset", "random_split"]

_Example = TypeVar("_Example", covariant=True)


class Dataset(Generic[_Example]):
    """Examples by index. Define `__getitem__` and `__len__`; `__getitems__(indices)` may fetch a batch's at once."""

    def __getitem__(self, index: Any) -> _Example:
        raise UnsupportedError(f"{type(self).__name__} does not define __getitem__().")

    def __add__(self, other: Dataset[_Example]) -> Dataset[_Example]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Example], Iterable[_Example]):
    """A stream of examples. Define `__iter__`. Each worker runs its own copy: see `get_worker_info`."""

    def __add__(self, other: Dataset[_Example]) -> Dataset[_Example]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Example i is the tuple of each tensor's row i."""

    def __init__(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise DTypeError(f"TensorDataset: needs tensors, as from pydl.as_tensor(), not {kind_of(tensor)}.")
        shapes = [tuple(tensor.shape) for tensor in tensors]
        if () in shapes or len({shape[0] for shape in shapes}) != 1:
            raise ShapeError(f"TensorDataset: needs tensors with the same first size, but the shapes are {shapes}.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_Example]):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_Example], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> _Example:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[_Example]:
        fetch_many = getattr(self.dataset, "__getitems__", None)
        if fetch_many is None or type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        examples: list[_Example] = fetch_many([self.indices[index] for index in indices])
        return examples

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[_Example]):
    """Indexed datasets, end to end."""

    def __init__(self, datasets: Iterable[Dataset[_Example]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise ArgumentError("ConcatDataset: `datasets` is empty.")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise DTypeError("ConcatDataset: an IterableDataset has no indices. Use ChainDataset.")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _Example:
        if not -len(self) <= index < len(self):
            raise IndexRangeError(f"ConcatDataset: index {index} is out of range for {len(self)} examples.")
        index = int(index) % len(self)
        number = bisect_right(self.cumulative_sizes, index)
        example: _Example = self.datasets[number][index - (self.cumulative_sizes[number - 1] if number else 0)]
        return example

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[_Example]):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[Dataset[_Example]]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise DTypeError(f"ChainDataset: {type(dataset).__name__} is not an IterableDataset.")
            yield dataset

    def __iter__(self) -> Iterator[_Example]:
        return chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


def random_split(
    dataset: Dataset[_Example], lengths: Sequence[int | float], generator: Generator | None = default_generator
) -> list[Subset[_Example]]:
    """Random, disjoint parts of `dataset`. `lengths` are counts that sum to its length, or shares that sum to 1."""
    total, counts = len(dataset), list(lengths)  # type: ignore[arg-type]
    if math.isclose(sum(counts), 1) and all(0 <= share <= 1 for share in counts):
        counts = [math.floor(total * share) for share in counts]
        for extra in range(total - int(sum(counts))):
            counts[extra % len(counts)] += 1
    if sum(counts) != total or any(count < 0 or count != int(count) for count in counts):
        raise ArgumentError(
            f"random_split: `lengths` must be counts that sum to {total}, or shares that sum to 1, not {lengths}."
        )
    order, sizes = randperm(total, generator=generator).tolist(), list(map(int, counts))
    return [Subset(dataset, order[end - size : end]) for end, size in zip(accumulate(sizes), sizes, strict=True)]
