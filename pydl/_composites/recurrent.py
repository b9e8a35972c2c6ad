"""Recurrent layers, a step at a time. A state is [h] or [h, c], and a layer's weights are ops.rnn's WEIGHT_NAMES."""

from collections.abc import Sequence
from typing import Any

from pydl._core.ops._shared.sequences import Schedule
from pydl._core.ops.creation import as_tensor
from pydl._core.ops.gemm import linear
from pydl._core.ops.joining import cat
from pydl._core.ops.joining import stack as stacked
from pydl._core.ops.norm import layer_norm
from pydl._core.tensor.tensor import Tensor

Weights = Sequence[Any]  # Two matrices, then a vector or None for each of the others, and perhaps a projection of h.


def _term(cell: str, x: Tensor, weight: Tensor, gain: Tensor | None, bias: Tensor | None) -> Tensor:
    """What `x` adds to the gates. A GRU normalises its candidate apart from its two gates."""
    if gain is None:
        return linear(x, weight, bias)
    size = len(weight)
    parts = linear(x, weight).split([size // 3 * 2, size // 3] if cell == "gru" else [size], 1)
    term = cat([layer_norm(part, part.shape[1:]) for part in parts], 1) * gain
    return term if bias is None else term + bias


def _advance(
    cell: str, from_input: Tensor, state: Sequence[Tensor], weights: Weights, kept: Tensor | None
) -> list[Tensor]:
    _, weight_hh, _, bias_hh, peepholes, _, gain_hh, gain_c, bias_c, *projection = weights
    h = state[0]
    from_state = _term(cell, h if kept is None else h * kept, weight_hh, gain_hh, bias_hh)
    if cell == "gru":
        (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = from_input.chunk(3, 1), from_state.chunk(3, 1)
        candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
        return [candidate + (x_keep + h_keep).sigmoid() * (h - candidate)]
    gates = from_input + from_state
    if cell != "lstm":
        return [gates.tanh() if cell == "tanh" else gates.relu()]
    (admit, forget, candidate, show), c = gates.chunk(4, 1), state[1]
    if peepholes is not None:
        peepholes = peepholes.chunk(3)
        admit, forget = admit + peepholes[0] * c, forget + peepholes[1] * c
    c = forget.sigmoid() * c + admit.sigmoid() * candidate.tanh()
    show = show if peepholes is None else show + peepholes[2] * c
    shown = c if gain_c is None else layer_norm(c, c.shape[1:], gain_c, bias_c)
    h = show.sigmoid() * shown.tanh()
    return [linear(h, *projection) if projection else h, c]


def _from_input(cell: str, x: Tensor, weights: Weights) -> Tensor:
    return _term(cell, x, weights[0], weights[5], weights[2])


def step(cell: str, x: Tensor, state: Sequence[Tensor], weights: Weights) -> list[Tensor]:
    return _advance(cell, _from_input(cell, x, weights), state, weights, None)


def _layer(
    cell: str, sizes: list[int], x: Tensor, state: list[Tensor], weights: Weights, kept: Tensor | None, order: int
) -> tuple[Tensor, list[Tensor]]:
    """One direction over packed rows: step t has the first sizes[t] sequences. `order` is 1, or -1 for backwards."""
    outputs = [state[0][:0]]
    for from_input in _from_input(cell, x, weights).split(sizes)[::order]:
        count = len(from_input)
        is_whole = count == len(state[0])
        running = state if is_whole else [part[:count] for part in state]
        after = _advance(cell, from_input, running, weights, None if kept is None else kept[:count])
        state = after if is_whole else [cat([new, old[count:]]) for new, old in zip(after, state, strict=True)]
        outputs.append(after[0])
    return cat(outputs[::order]), state


def stack(
    cell: str,
    schedule: Schedule,
    x: Tensor,
    state: Sequence[Tensor | None],
    layers: Sequence[Weights],
    directions: int,
    kept_between: Sequence[Tensor],
    kept_of_state: Sequence[Tensor | None],
) -> list[Tensor]:
    """What ops.rnn's `recurrent` returns. The last two are dropout's factors, for packed rows and sorted sequences."""
    rows = None if schedule.rows is None else as_tensor(schedule.rows, device=x.device)
    order = None if schedule.order is None else as_tensor(schedule.order, device=x.device)
    packed, zeros = x.flatten(0, -2), x.new_zeros(len(layers), schedule.batch, layers[0][1].size(1))
    packed = packed if rows is None else packed[rows]
    starts = [zeros if part is None else part if order is None else part[:, order] for part in state]
    sizes, ends = schedule.batch_sizes.tolist(), []
    for first in range(0, len(layers), directions):
        if first and kept_between:
            packed = packed * kept_between[first // directions - 1]
        runs = [
            _layer(cell, sizes, packed, [part[at] for part in starts], layers[at], kept_of_state[at], way)
            for at, way in zip(range(first, first + directions), (1, -1), strict=False)
        ]
        packed = cat([output for output, _ in runs], 1)
        ends += [end for _, end in runs]
    if rows is not None:
        packed = packed.new_zeros(schedule.input_rows, packed.size(1)).index_copy(0, rows, packed)
    finals = [stacked(parts) for parts in zip(*ends, strict=True)]
    finals = finals if order is None else [part[:, order.argsort()] for part in finals]
    return [packed.reshape(*x.shape[:-1], packed.size(1)), *finals]
