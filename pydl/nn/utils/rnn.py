"""Batches of sequences of unequal length. Unlike in PyTorch, a sequence may be empty."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.ops.joining import cat
from pydl._core.ops.sequences import packed_schedule, padded_schedule
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError, ShapeError
from pydl.nn.functional import embedding

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


class PackedSequence(NamedTuple):
    """Sequences without their padding: `data` holds step 0 of each, longest first, then step 1, and so on."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        return self._replace(data=self.data.to(*args, **kwargs))


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack `input` (steps, batch, ...), or (batch, steps, ...) with `batch_first`."""
    op = "pack_padded_sequence"
    if input.ndim < 2:
        raise ShapeError(f"{op}: `input` has shape {tuple(input.shape)}, but it needs a step and a batch dimension.")
    steps, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    schedule = padded_schedule(op, steps, batch, lengths, batch_first)
    if enforce_sorted and schedule.order is not None:
        raise ArgumentError(f"{op}: `lengths` must be sorted in decreasing order. Pass enforce_sorted=False.")
    if schedule.rows is None:
        raise ArgumentError(f"{op}: `lengths` must not be None.")
    flat, rows = input.flatten(0, 1), from_numpy(schedule.rows)
    data = embedding(rows, flat) if flat.ndim == 2 and flat.is_floating_point() else flat[rows]
    batch_sizes = from_numpy(schedule.batch_sizes)
    if enforce_sorted and schedule.batch_sizes.max(initial=0) == batch:
        return PackedSequence(data, batch_sizes)
    order = np.arange(batch) if schedule.order is None else schedule.order  # Its length also records empty sequences.
    return PackedSequence(data, batch_sizes, from_numpy(order), from_numpy(np.argsort(order)))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch and its lengths, in the order that `pack_padded_sequence` was given."""
    op, data = "pad_packed_sequence", sequence.data
    schedule = packed_schedule(op, len(data), sequence.batch_sizes, sequence.sorted_indices)
    steps = len(schedule.batch_sizes)
    if total_length is not None and total_length < steps:
        raise ArgumentError(f"{op}: `total_length` is {total_length}, but the longest sequence has {steps} steps.")
    times, ranks = np.nonzero(np.arange(schedule.batch) < schedule.batch_sizes[:, None])
    owners = ranks if schedule.order is None else schedule.order[ranks]
    padded = data.new_empty(total_length or steps, schedule.batch, *data.shape[1:]).fill_(padding_value)
    padded[times, owners] = data
    lengths = from_numpy(np.bincount(owners, minlength=schedule.batch))
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0) -> Tensor:
    """Stack tensors (length, ...) into (longest, batch, ...), or (batch, longest, ...) with `batch_first`."""
    shapes = [tuple(sequence.shape) for sequence in sequences]
    if not shapes or any(not shape or shape[1:] != shapes[0][1:] for shape in shapes):
        raise ShapeError(f"pad_sequence: expected shapes that differ in the first dimension only, not {shapes}.")
    lengths = np.array([shape[0] for shape in shapes])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    padded = sequences[0].new_empty(*is_real.shape, *shapes[0][1:]).fill_(padding_value)
    padded[is_real] = cat(list(sequences))
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    padded = pad_sequence(sequences, batch_first=True)
    return pack_padded_sequence(padded, [len(sequence) for sequence in sequences], True, enforce_sorted)
