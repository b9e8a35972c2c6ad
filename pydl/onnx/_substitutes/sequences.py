"""Recurrent layers and packed sequences. The graph has no schedule: its nodes take a padded batch and the lengths."""

from typing import Any, NamedTuple

from pydl._core.dispatch.op import helper
from pydl._core.ops._shared.sequences import packed_schedule, padded_schedule
from pydl._core.ops.creation import arange, as_tensor
from pydl._core.ops.rnn import recurrent
from pydl._core.tensor.tensor import Tensor
from pydl._ops.limits import sym_max
from pydl.nn._layers.recurrent import LSTM
from pydl.nn.utils import rnn
from pydl.onnx._dispatch import rule, substitute
from pydl.onnx._rules.recurrent import lower_stack
from pydl.onnx._trace import refuse

_FIRST_GAIN = 5  # Among WEIGHT_NAMES.


class _Padded(NamedTuple):
    lengths: Any
    batch_first: bool


class _Packed(NamedTuple):
    batch_sizes: Tensor
    order: Tensor | None


@substitute(padded_schedule, checks=True)
def _padded_schedule(op: str, steps: Any, batch: Any, lengths: Any, batch_first: bool) -> _Padded:
    return _Padded(None if lengths is None else as_tensor(lengths).long(), batch_first)


@substitute(packed_schedule, checks=True)
def _packed_schedule(op: str, rows: Any, batch_sizes: Tensor, sorted_indices: Tensor | None) -> _Packed:
    return _Packed(batch_sizes, sorted_indices)


@substitute(LSTM._run_projected)
def _projected(*arguments: Any) -> None:
    refuse("An LSTM with `proj_size` has no ONNX form.")


def _unpacked(data: Tensor, packing: _Packed, steps: Any = None, filler: float = 0.0) -> tuple[Tensor, Tensor, Any]:
    """The padded batch, its lengths, and the index that packs it again."""
    sizes, order = packing
    batch: Any = sizes[0] if order is None else order.size(0)
    is_running = arange(batch) < sizes.unsqueeze(1)
    times, ranks = is_running.nonzero(as_tuple=True)
    index = times, ranks if order is None else order[ranks]
    padded = data.new_full((sizes.size(0) if steps is None else steps, is_running.size(1), *data.shape[1:]), filler)
    padded[index] = data
    return padded, is_running.sum(0) if order is None else is_running.sum(0)[order.argsort()], index


@substitute(rnn.invert_permutation)
def _invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


@substitute(rnn.pack_padded_sequence, checks=True)
def _pack(input: Tensor, lengths: Any, batch_first: bool, enforce_sorted: bool) -> rnn.PackedSequence:
    lengths, order = as_tensor(lengths).long().sort(descending=True)
    is_running = arange(lengths[0]).unsqueeze(1) < lengths
    times, ranks = is_running.nonzero(as_tuple=True)
    data = input[order[ranks], times] if batch_first else input[times, order[ranks]]
    return rnn.PackedSequence(data, is_running.sum(1), order, order.argsort())


@substitute(rnn.pad_packed_sequence, checks=True)
def _pad(sequence: Any, batch_first: bool, padding_value: float, total_length: Any) -> Any:
    packing = _Packed(sequence.batch_sizes, sequence.sorted_indices)
    padded, lengths, _ = _unpacked(sequence.data, packing, total_length, padding_value)
    return padded.transpose(0, 1).clone() if batch_first else padded, lengths


@helper
def _stack(op: str, cell: str, x: Tensor, lengths: Any, state: Any, weights: Any, hidden: int, directions: int) -> Any:
    schedule = padded_schedule(op, x.size(0), x.size(1), lengths, False)
    return recurrent(op, cell, x, schedule, state, weights, hidden, directions == 2, 0.0, 0.0)


rule(_stack)(lower_stack)


@substitute(recurrent)
def _recurrent(
    op: str,
    cell: str,
    input: Tensor,
    schedule: _Padded | _Packed,
    state: list[Any],
    weights: list[Any],
    hidden: int,
    bidirectional: bool,
    dropout: float,
    recurrent_dropout: float,
) -> list[Tensor]:
    directions = 2 if bidirectional else 1
    if recurrent_dropout or (dropout and len(weights) > directions):
        refuse(f"{op} has `dropout` in training mode, and a graph cannot repeat its draws.")
    if any(gain is not None for layer in weights for gain in layer[_FIRST_GAIN:]):
        refuse(f"{op} with `layer_norm` has no ONNX form.")
    if isinstance(schedule, _Packed):
        x, lengths, index = _unpacked(input, schedule, sym_max(schedule.batch_sizes.size(0), 1))  # A node needs a step.
    else:
        x = input.unsqueeze(1) if input.ndim == 2 else input.transpose(0, 1) if schedule.batch_first else input
        lengths = schedule.lengths
    output, *final = _stack(op, cell, x, lengths, state, weights, hidden, directions)
    if isinstance(schedule, _Packed):
        return [output[index], *final]
    if input.ndim == 2:
        return [output.squeeze(1), *final]
    return [output.transpose(0, 1).clone() if schedule.batch_first else output, *final]
