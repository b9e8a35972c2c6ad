"""Cutting batches into a part for each worker."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydl.errors import ShapeError
from pydl.io._shards.batches import UnreadBatch
from pydl.train._config import TrainerConfig
from pydl.train._step.splitting import even_sizes, example_count, items_of, spans_of, split, state_rows


class Cut(NamedTuple):
    pieces: list[Any]
    sizes: list[int] | None  # In examples, if they can be counted.

    def states(self, state: Any, config: TrainerConfig) -> list[Any]:
        if state is None or len(self.pieces) == 1:
            return [state] * len(self.pieces)
        if self.sizes is None:
            raise ShapeError("Trainer: a carried state must be split, but `split_batch` gave parts with no tensor.")
        return [state_rows(state, rows, sum(self.sizes), config) for rows in spans_of(self.sizes)]


def _sizes(pieces: Sequence[Any], config: TrainerConfig) -> list[int] | None:
    try:
        return [example_count(items_of(piece), config.batch_dim) for piece in pieces]
    except ShapeError:
        return None


def _halved(batch: Any, count: int, config: TrainerConfig) -> list[Any]:
    """By a function that chooses its own number of parts."""
    pieces = [piece for piece, _ in split(batch, None, config, count)] if count > 1 else [batch]
    if len(pieces) < 2 or len(pieces) >= count:
        return pieces
    shares = even_sizes(count, len(pieces))
    return [each for piece, share in zip(pieces, shares, strict=True) for each in _halved(piece, share, config)]


def cut(batch: Any, count: int, config: TrainerConfig) -> Cut:
    """None is empty, so a small batch gives fewer than `count` pieces."""
    if isinstance(batch, UnreadBatch):
        sizes = [size for size in even_sizes(len(batch), count) if size]
        return Cut([*map(batch.part, spans_of(sizes))], sizes)
    if count > 1 and config.split_batch is not None and "parts" in inspect.signature(config.split_batch).parameters:
        pieces = list(config.split_batch(batch, parts=count))  # type: ignore[call-arg]
        pieces = [piece for piece in pieces if _sizes([piece], config) != [0]]
    else:
        pieces = _halved(batch, count, config)
    return Cut(pieces or [batch], _sizes(pieces or [batch], config))
