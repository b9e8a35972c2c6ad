"""Batches from a dataset, made here or ahead of time by worker processes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydl._core.ops.random import Generator
from pydl.errors import ArgumentError, DTypeError
from pydl.nn._module.arguments import checked_size
from pydl.utils.data._collate import default_collate, default_convert
from pydl.utils.data._fetch import Source
from pydl.utils.data._generators import Generators, draw_seed
from pydl.utils.data._position import Orders, Position, global_state, restore, rewound, stateful_parts, states_of
from pydl.utils.data._recording import Recording
from pydl.utils.data._worker_info import get_worker_info
from pydl.utils.data.dataset import Dataset, IterableDataset
from pydl.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

if TYPE_CHECKING:
    from pydl.utils.data._pool import Pool

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_Example = TypeVar("_Example", covariant=True)
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


def _refuse(given: dict[str, object], reason: str) -> None:
    for name, is_given in given.items():
        if is_given:
            raise ArgumentError(f"DataLoader: `{name}` cannot be used with {reason}.")


def _skip(items: Iterator[Any], count: int) -> None:
    if (found := sum(1 for _ in islice(items, count))) < count:
        raise ArgumentError(f"DataLoader: the state is {count} batches into a pass, but this pass has only {found}.")


class _Pass(Iterator[Any]):
    """The iterator that the consumer holds. Dropping it stops its workers, unless they are persistent."""

    def __init__(self, loader: DataLoader[Any], position: Position, batches: Iterator[Any]) -> None:
        self._loader, self._position, self._batches = loader, position, batches
        self._attempts = position.batches  # A batch that raised counts only once the consumer has gone past it.

    def __next__(self) -> Any:
        self._attempts += 1
        try:
            batch = next(self._batches)
        except StopIteration:
            self._position.streams = None
            raise
        self._position.batches = self._attempts
        return batch

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader(Generic[_Example]):
    """An iterable of batches. Each `iter` starts a pass over `dataset`.

    With `num_workers`, that many processes each keep `prefetch_factor` batches ready. Batches come in the sampler's
    order. `pin_memory`, `pin_memory_device` and `in_order` are hints and change nothing.
    """

    def __init__(
        self,
        dataset: Dataset[_Example],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.num_workers = checked_size(self, "num_workers", num_workers)
        if not timeout >= 0:
            raise ArgumentError(f"DataLoader: `timeout` must not be negative, but it is {timeout}.")
        if num_workers == 0:
            given = {"prefetch_factor": prefetch_factor is not None, "persistent_workers": persistent_workers}
            _refuse({**given, "timeout": timeout, "multiprocessing_context": multiprocessing_context}, "num_workers=0")
        else:
            from pydl.utils.data._pool import checked_context  # multiprocessing is slow to import.

            multiprocessing_context = checked_context(multiprocessing_context)
            prefetch_factor = (
                2 if prefetch_factor is None else checked_size(self, "prefetch_factor", prefetch_factor, 1)
            )
        self.batch_size, self.drop_last = batch_size, bool(drop_last)
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self._is_batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._is_batched else default_convert)
        self.dataset, self.generator, self.timeout, self.worker_init_fn = dataset, generator, timeout, worker_init_fn
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self._choose_order(dataset, bool(shuffle))
        self._pool: Pool | None = None
        self._generators = Generators(SimpleNamespace(orders=self._orders(), dataset=dataset, generator=generator))
        self._shuffled = Orders(self._orders())
        self._recording: Recording | None = None
        self._position, self._must_resume = Position([], lap=-1), False

    def _choose_order(self, dataset: Any, shuffle: bool) -> None:
        orders: dict[str, object] = {"shuffle": shuffle, "sampler": self.sampler is not None}
        if has_batches := self.batch_sampler is not None:
            _refuse({**orders, "batch_size": self.batch_size != 1, "drop_last": self.drop_last}, "`batch_sampler`")
            self.batch_size = None
        elif self.batch_size is None:
            _refuse({"drop_last": self.drop_last}, "batch_size=None")
        else:
            self.batch_size = checked_size(self, "batch_size", self.batch_size, 1)
        if isinstance(dataset, IterableDataset):
            _refuse({**orders, "batch_sampler": has_batches}, "an IterableDataset, which has no indices")
            return
        if not hasattr(dataset, "__getitem__") and not hasattr(dataset, "__getitems__"):
            raise DTypeError(
                f"DataLoader: `dataset` must take indices or be an IterableDataset, and {type(dataset).__name__} is "
                "neither."
            )
        if self.sampler is not None:
            _refuse({"shuffle": shuffle}, "`sampler`")
        else:
            self.sampler = RandomSampler(dataset, generator=self.generator) if shuffle else SequentialSampler(dataset)
        if self.batch_size is not None:
            self.batch_sampler = BatchSampler(self.sampler, self.batch_size, self.drop_last)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED and "_position" in vars(self):
            raise ArgumentError(f"DataLoader: `{name}` cannot be changed. Make another DataLoader.")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None, "_recording": None}

    def __len__(self) -> int:
        """The number of batches. For an IterableDataset, as if one process read it."""
        if not isinstance(self.dataset, IterableDataset):
            return len(self.batch_sampler if self._is_batched else self.sampler)
        return len(BatchSampler(self.dataset, self.batch_size or 1, self.drop_last))

    def _orders(self) -> list[Any]:
        """What decides the order."""
        stream = self.dataset if isinstance(self.dataset, IterableDataset) else None
        return [self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None), stream]

    def _parts(self) -> list[Any]:
        return stateful_parts(self.generator, *self._orders())

    def _recorded(self, begin: Callable[[], Iterator[Any]], position: Position) -> Iterator[Any]:
        """pydl's own samplers draw only as they begin, so they need no recording."""
        if all(each is None or type(each).__module__ == BatchSampler.__module__ for each in self._orders()):
            return begin()
        self._recording = Recording(begin, self._generators, position.recorded)
        return self._recording

    def _prefetched(self, source: Source, keys: Iterator[Any], first: int, position: Position) -> Iterator[Any]:
        from pydl.utils.data._pool import Pool, Prefetcher

        pool, seed = self._pool, position.worker_seed or 0
        if pool is None or not pool.is_usable or (pool.seed, len(pool.processes)) != (seed, self.num_workers):
            pool = Pool(source, self.num_workers, seed, self.worker_init_fn, self.multiprocessing_context)
            self._pool = pool if self.persistent_workers else None
        depth = self.prefetch_factor or 2
        return Prefetcher(pool, keys, first, position.lap, depth, self.timeout, owns_pool=not self.persistent_workers)

    def _batches(self, position: Position) -> Iterator[Any]:
        seed = draw_seed(self.generator)  # Always, so that the order does not depend on the workers.
        if position.worker_seed is None:
            position.worker_seed = seed
        source = Source(self.dataset, self.collate_fn, self._is_batched, self.batch_size, self.drop_last)
        if source.is_stream:
            in_workers = partial(self._prefetched, source, repeat(None), 0, position)
            batches = self._recorded(in_workers if self.num_workers else source.stream, position)
            _skip(batches, position.batches)
            return batches
        keys = self._recorded(partial(iter, self.batch_sampler if self._is_batched else self.sampler), position)
        keys = chain(list(islice(keys, 1)), keys)  # A lazy sampler shuffles now, while the streams are as recorded.
        _skip(keys, position.batches)
        if self.num_workers:
            return self._prefetched(source, keys, position.batches, position)
        return map(source.fetcher(), keys)

    def __iter__(self) -> Iterator[Any]:
        last, must_resume, self._must_resume = self._position, self._must_resume, False
        if must_resume and (streams := last.streams) is not None:
            last = self._position = replace(last)  # Each pass has its own, which is how a trainer tells them apart.
            restore(self._parts(), last.parts)
            with rewound(streams):
                batches = self._batches(last)
            if self._recording is not None:
                self._recording.go_live()
            self._generators.set(last.own or {})
            return _Pass(self, last, batches)
        position = Position(states_of(self._parts()), global_state(), orders=self._shuffled.state_dict())
        if self.persistent_workers:
            position.worker_seed, position.lap = last.worker_seed, last.lap + 1
        self._position = position
        return _Pass(self, position, self._batches(position))

    def _layout(self) -> dict[str, int | None]:
        """What must stay the same for a count of batches to keep its meaning."""
        if isinstance(self.dataset, IterableDataset):
            return {"batch_size": self.batch_size, "num_workers": self.num_workers}
        size = len(self.dataset) if isinstance(self.dataset, Sized) else None
        return {"batch_size": getattr(self.batch_sampler, "batch_size", None), "examples": size}

    def state_dict(self) -> dict[str, Any]:
        """The place in the latest pass: the batches handed over so far, whatever has been prefetched.

        A pass ends when its iterator says so. After that, or before any, the state is the start of the next pass.
        """
        position = self._position
        if position.streams is None:
            position = replace(position, parts=states_of(self._parts()), batches=0, recorded=None)
            position.orders = self._shuffled.state_dict()
        elif self._recording is not None:
            position = replace(position, recorded=self._recording.state_dict())
        if not self._must_resume:
            position = replace(position, own=self._generators.own())
        return {**deepcopy(vars(position)), "layout": self._layout()}

    def _next_pass_state(self) -> dict[str, Any]:
        fresh = {"streams": None, "batches": 0, "recorded": None, "orders": self._shuffled.state_dict()}
        return self.state_dict() | ({} if self._must_resume else fresh)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next `iter` yield the rest of the saved pass. It does not move the global random streams."""
        parts = self._parts()
        try:
            fields = deepcopy(dict(state_dict))
            layout, position = fields.pop("layout"), Position(**fields)
            checked_size(self, "batches", fields["batches"])
            checked_size(self, "lap", fields["lap"], -1 if position.streams is None else 0)
            checked_size(self, "worker_seed", 0 if position.worker_seed is None else position.worker_seed)
            saved_parts = len(position.parts)
            with rewound(global_state() if position.streams is None else position.streams):
                pass
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(f"DataLoader: `state_dict` is not a DataLoader's state ({error!r}).") from None
        if position.streams is not None and layout != self._layout():
            raise ArgumentError(f"DataLoader: the state is within a pass of {layout}, but this has {self._layout()}.")
        if saved_parts != len(parts):
            raise ArgumentError(
                f"DataLoader: the state has {saved_parts} generators and stateful parts, but this has {len(parts)}."
            )
        restore(parts, position.parts)
        self._generators.set(position.own or {})
        if position.orders is not None:
            self._shuffled.load_state_dict(position.orders)
        self._position, self._must_resume, self._recording = position, True, None
