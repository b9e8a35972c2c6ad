"""Recurrent layers and cells, as ONNX's LSTM, GRU and RNN nodes."""

from typing import Any

import numpy as np

from pydl.onnx._dispatch import rule
from pydl.onnx._graph import INT64, Value, cast, choose, count_to, emit, emit_several
from pydl.onnx._sizes import shaped

# The node, and which of our gates each of its own is: i o f c for i f g o, and z r h for r z n.
_CELLS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "tanh": ("RNN", [0]), "relu": ("RNN", [0])}
_PEEPHOLES = [0, 2, 1]


def _stacked(directions: list[list[Any]], which: int, order: list[int], hidden: int) -> Value | None:
    """One weight of each direction, with its gates in ONNX's order. Runtimes compute this once, when they load."""
    if len(directions[0]) <= which or directions[0][which] is None:
        return None
    rows = emit("Reshape", cast(np.array(order) * hidden, INT64).unsqueeze(1) + count_to(hidden), [-1])
    return emit("Concat", *[weights[which].take(rows).unsqueeze(0) for weights in directions], axis=0)


def _layer(cell: str, x: Value, lengths: Any, state: list[Any], directions: list[Any], hidden: int) -> list[Value]:
    """The output (steps, directions, batch, hidden), and each part of the final state (directions, batch, hidden)."""
    op, order = _CELLS[cell]
    input_weights, state_weights, *biases = (_stacked(directions, which, order, hidden) for which in range(4))
    bias = None if biases[0] is None else emit("Concat", *biases, axis=1)
    operands = [x, input_weights, state_weights, bias, lengths, *state, _stacked(directions, 4, _PEEPHOLES, hidden)]
    while operands[-1] is None:
        operands.pop()
    options: dict[str, Any] = {"direction": "bidirectional" if len(directions) == 2 else "forward"}
    if op != "LSTM":
        options |= {"linear_before_reset": 1} if op == "GRU" else {"activations": [cell.title()] * len(directions)}
    return emit_several(op, operands, [x.dtype] * (1 + len(state)), hidden_size=hidden, **options)


def lower_stack(
    out: Any, op: str, cell: str, x: Value, lengths: Any, state: list[Any], weights: Any, *sizes: int
) -> Any:
    """`x` is (steps, batch, features), and `sizes` are those of the hidden state and the directions."""
    (steps, batch, _), (hidden, directions), finals = x.shape, sizes, []
    # What a node does with an empty sequence is not defined, so that takes one step, which is then thrown away.
    counts = None if lengths is None else cast(emit("Max", lengths, 1), np.int32)
    for first in range(0, len(weights), directions):
        own = [None if part is None else emit("Slice", part, [first], [first + directions]) for part in state]
        x, *final = _layer(cell, x, counts, own, weights[first : first + directions], hidden)
        x = x.transpose([0, 2, 1, 3]).reshape([steps, batch, directions * hidden])
        finals.append(final)
    ends = [emit("Concat", *parts, axis=0) for parts in zip(*finals, strict=True)]
    if lengths is not None:
        column = lengths.unsqueeze(1)
        x = choose(count_to(steps).unsqueeze(1, 2) < column, x, 0)
        ends = [choose(column > 0, end, start or 0) for end, start in zip(ends, state, strict=True)]
    return shaped(x, (steps, batch, directions * hidden)), [shaped(end, (len(weights), batch, hidden)) for end in ends]


@rule("recurrent_step")
def _step(out: Any, op: str, cell: str, x: Value, state: list[Any], weights: Any, features: int, hidden: int) -> Any:
    state = [None if part is None else part.unsqueeze(0) for part in state]
    _, *final = _layer(cell, x.unsqueeze(0), None, state, [weights], hidden)
    return [shaped(emit("Squeeze", part, [0]), (x.shape[0], hidden)) for part in final]
