"""Counting a batch's examples, and cutting it and its carried state into parts."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves, map_tensors
from pydl.errors import ShapeError
from pydl.train._config import TrainerConfig

BatchDim = int | Sequence[int | None]


def items_of(batch: Any) -> Sequence[Any]:
    return batch if isinstance(batch, list | tuple) else (batch,)


def even_sizes(total: int, parts: int) -> list[int]:
    return [total // parts + (number < total % parts) for number in range(parts)]


def spans_of(sizes: Sequence[int]) -> list[slice]:
    return [slice(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def _dims(items: Sequence[Any], batch_dim: BatchDim) -> Sequence[int | None]:
    dims = batch_dim if isinstance(batch_dim, Sequence) else [batch_dim] * len(items)
    if len(dims) != len(items):
        raise ShapeError(f"Trainer: `batch_dim` has {len(dims)} entries, but a batch has {len(items)} items.")
    return dims


def _has_dim(value: Any, dim: int) -> bool:
    return isinstance(value, Tensor | np.ndarray) and -value.ndim <= dim < value.ndim


def example_count(items: Sequence[Any], batch_dim: BatchDim) -> int:
    if batch_dim == 0 and items and type(items[0]) is Tensor and items[0].ndim:
        return len(items[0])
    for item, dim in zip(items, _dims(items, batch_dim), strict=True):
        if hasattr(item, "batch_sizes"):  # A packed sequence.
            return int(item.batch_sizes[0])
        for value in leaves(item):
            if dim is not None and _has_dim(value, dim):
                return int(value.shape[dim])
    raise ShapeError(f'Trainer: no item of the batch is a tensor with a dimension {batch_dim}. Return a "weight".')


def _rows(value: Any, dim: int | None, rows: slice, count: int) -> Any:
    """Those examples of an item. What has no examples, such as a flag, goes to every part."""
    if dim is None:
        return value
    if _has_dim(value, dim) and value.shape[dim] == count:
        return value[(slice(None),) * (dim % value.ndim) + (rows,)]
    if hasattr(value, "batch_sizes") or (isinstance(value, Tensor | np.ndarray) and value.ndim):
        shown = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else "packed sequences"
        raise ShapeError(
            f"Trainer: a batch of {count} examples must be split, but an item of {shown} does not have them along "
            f"dimension {dim}. Set `batch_dim` for each item, or give `split_batch`."
        )
    if isinstance(value, Mapping):
        return {key: _rows(part, dim, rows, count) for key, part in value.items()}
    if isinstance(value, list | tuple):
        is_nest = all(_has_dim(part, dim) and part.shape[dim] == count for part in value)
        if len(value) == count and not is_nest:
            return value[rows]
        parts = [_rows(part, dim, rows, count) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return value


def _state_dim(part: Tensor, config: TrainerConfig) -> int:
    return config.state_dim if part.ndim > 1 else 0


def state_rows(state: Any, rows: slice, count: int, config: TrainerConfig) -> Any:
    def cut(part: Tensor) -> Tensor:
        dim = _state_dim(part, config)
        if part.ndim and not (_has_dim(part, dim) and part.size(dim) >= count):  # A last batch may be short.
            raise ShapeError(
                f"Trainer: a batch of {count} examples must be split, but its carried state of shape "
                f"{tuple(part.shape)} does not have them along dimension {dim}. Set `state_dim`."
            )
        return part[(slice(None),) * (dim % part.ndim) + (rows,)] if part.ndim else part

    return map_tensors(cut, state)


def split(batch: Any, state: Any, config: TrainerConfig, parts: int = 2) -> list[tuple[Any, Any]]:
    """At most `parts` pairs of a batch and its state, none empty. `split_batch` chooses its own number."""
    if config.split_batch is None:
        items = items_of(batch)
        count, dims = example_count(items, config.batch_dim), _dims(items, config.batch_dim)
        spans = spans_of(counts := even_sizes(count, parts))
        pieces = [tuple(_rows(*each, rows, count) for each in zip(items, dims, strict=True)) for rows in spans]
    else:
        pieces = list(config.split_batch(batch))
        try:
            spans = spans_of(counts := [example_count(items_of(piece), config.batch_dim) for piece in pieces])
        except ShapeError:
            if state is not None:
                raise
            return [(piece, None) for piece in pieces]
    kept = [(piece, rows) for piece, rows in zip(pieces, spans, strict=True) if rows.stop > rows.start]
    return [(piece, state_rows(state, rows, sum(counts), config)) for piece, rows in kept]


def join_states(states: list[Any], config: TrainerConfig) -> Any:
    if len(states) == 1:
        return states[0]
    return map_tensors(lambda *parts: cat(parts, _state_dim(parts[0], config)) if parts[0].ndim else parts[0], *states)
