"""Making one batch: the same code in the main process and in a worker."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.tensor import Tensor
from pydl.errors import DataLoaderError
from pydl.utils.data._collate import default_collate
from pydl.utils.data.dataset import IterableDataset, Subset, TensorDataset
from pydl.utils.data.sampler import BatchSampler


def _indexes_like(dataset: object, kind: Any) -> bool:
    methods = ("__getitem__", "__getitems__")
    return all(getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods)


def _whole_rows(dataset: Any) -> Callable[[Any], list[Tensor]] | None:
    """For a TensorDataset, or a part of one: a function that takes a batch from each tensor in one gather."""
    if _indexes_like(dataset, TensorDataset):

        def gather(indices: Any) -> list[Tensor]:
            try:
                rows = from_numpy(np.frombuffer(array("q", list(indices)), np.int64))
            except TypeError:  # Not all integers.
                batch: list[Tensor] = default_collate([dataset[index] for index in indices])
                return batch
            return [tensor[rows] for tensor in dataset.tensors]

        return gather
    if _indexes_like(dataset, Subset) and (inner := _whole_rows(dataset.dataset)):
        return lambda indices: inner([dataset.indices[index] for index in indices])
    return None


@dataclass
class Source:
    """A dataset and how to batch it: all that a worker needs."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def fetcher(self) -> Callable[[Any], Any]:
        """A function from a sampler's item to its batch."""
        dataset, collate = self.dataset, self.collate
        if self.is_batched and collate is default_collate and (gather := _whole_rows(dataset)):
            return gather
        fetch_many = getattr(dataset, "__getitems__", None) or (lambda indices: [dataset[index] for index in indices])

        def fetch(key: Any) -> Any:
            try:
                return collate(fetch_many(key) if self.is_batched else dataset[key])
            except StopIteration as error:  # It would pass for the end of the epoch.
                raise DataLoaderError("DataLoader: the dataset or `collate_fn` raised StopIteration.") from error

        return fetch

    def stream(self) -> Iterator[Any]:
        """An IterableDataset's batches."""
        items = iter(self.dataset)
        if self.batch_size is not None:
            items = iter(BatchSampler(items, self.batch_size, self.drop_last))
        return map(self.collate, items)
