"""One process's share of a dataset."""

from collections.abc import Iterator, Sized

import numpy as np

from pydl._ops.arguments import checked_integer, require
from pydl.distributed import refuse_without_group
from pydl.nn._module.arguments import checked_size
from pydl.utils.data.sampler import Sampler, _one_by_one

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index from position `rank`, of an order that only `seed` and `set_epoch` decide.

    To make the shares equal, the order starts again at its end, or with `drop_last` is cut. There is no process group
    to ask, so `num_replicas` and `rank` must be given.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            refuse_without_group("DistributedSampler without `num_replicas` and `rank`")
        self.num_replicas, self.rank = (
            checked_size(self, "num_replicas", num_replicas, 1),
            checked_size(self, "rank", rank),
        )
        require(self, rank < num_replicas, "rank", rank, f"below `num_replicas`, {num_replicas}")
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.seed, self.epoch = checked_integer("DistributedSampler", "seed", seed), 0
        self.num_samples = (len(dataset) + (0 if drop_last else self.num_replicas - 1)) // self.num_replicas
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Call this before each pass, or every pass has the same order."""
        self.epoch = checked_integer("DistributedSampler", "epoch", epoch)

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        positions = np.arange(self.rank, self.total_size, self.num_replicas) % max(size, 1)
        if self.shuffle:
            positions = np.random.default_rng((self.seed + self.epoch) % 2**64).permutation(size)[positions]
        return _one_by_one([positions])

    def __len__(self) -> int:
        return self.num_samples
