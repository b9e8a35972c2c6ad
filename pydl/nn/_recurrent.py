"""LSTM, GRU and RNN. The whole stack, over the whole batch, is one fused op."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from pydl._core.ops.creation import empty
from pydl._core.ops.rnn import GATE_COUNTS, WEIGHT_NAMES, recurrent
from pydl._core.ops.sequences import Schedule, packed_schedule, padded_schedule
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from pydl.nn import init
from pydl.nn._arguments import DeviceArgument, DTypeArgument, checked_probability, checked_size
from pydl.nn._module import Module
from pydl.nn.parameter import Parameter
from pydl.nn.utils.rnn import PackedSequence

Lengths = Tensor | Sequence[int] | None


class _Recurrent(Module):
    """What the three layers share.

    The input is (steps, batch, input_size), or (batch, steps, input_size) with `batch_first`, or (steps, input_size),
    or a PackedSequence. The output matches it, with directions * hidden_size features. States are
    (num_layers * directions, batch, hidden_size).

    `lengths` gives each sequence's length, in any order, zeros allowed. No work is done on the padding: the output
    there is zero, and the final state is the one at the sequence's own end.
    """

    _cell: str
    _state_parts: ClassVar[int] = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        if proj_size != 0:
            raise UnsupportedError(f"{type(self).__name__}: `proj_size` is not supported.")
        self.input_size = checked_size(self, "input_size", input_size, 1)
        self.hidden_size = checked_size(self, "hidden_size", hidden_size, 1)
        self.num_layers = checked_size(self, "num_layers", num_layers, 1)
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = checked_probability(self, "dropout", dropout)
        self.bidirectional = bidirectional

        suffixes = ("", "_reverse") if bidirectional else ("",)
        gates = GATE_COUNTS[self._cell] * hidden_size
        self._weight_names: list[list[str]] = []
        for layer in range(num_layers):
            features = input_size if layer == 0 else len(suffixes) * hidden_size
            shapes = [(gates, features), (gates, hidden_size), (gates,), (gates,)]
            for suffix in suffixes:
                names = [f"{name}_l{layer}{suffix}" for name in WEIGHT_NAMES[: 4 if bias else 2]]
                self._weight_names.append(names)
                for name, shape in zip(names, shapes, strict=False):
                    self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Does nothing: the weights are packed afresh on every call."""

    def _state_as_list(self, hx: Any) -> list[Tensor | None]:
        if hx is None:
            return [None] * self._state_parts
        parts = list(hx) if self._state_parts > 1 and isinstance(hx, tuple | list) else [hx]
        if len(parts) != self._state_parts or not all(isinstance(part, Tensor) for part in parts):
            wanted = "a Tensor" if self._state_parts == 1 else "a pair of Tensors (h_0, c_0)"
            raise DTypeError(f"{type(self).__name__}: `hx` must be {wanted}, not {type(hx).__name__}.")
        return parts

    def _run(self, input: Tensor, schedule: Schedule, state: list[Tensor | None]) -> list[Tensor]:
        op = type(self).__name__
        if input.shape[-1:] != (self.input_size,):
            raise ShapeError(f"{op}: `input` has shape {tuple(input.shape)}, but input_size is {self.input_size}.")
        weights = [[getattr(self, name) for name in names] for names in self._weight_names]
        dropout = self.dropout if self.training else 0.0
        return recurrent(op, self._cell, input, schedule, state, weights, self.hidden_size, self.bidirectional, dropout)

    def forward(self, input: Tensor | PackedSequence, hx: Any = None, lengths: Lengths = None) -> tuple[Any, Any]:
        op, state = type(self).__name__, self._state_as_list(hx)
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ArgumentError(f"{op}: a PackedSequence has its own lengths, so `lengths` must be None.")
            schedule = packed_schedule(op, len(input.data), input.batch_sizes, input.sorted_indices)
            data, *final = self._run(input.data, schedule, state)
            output = input._replace(data=data)
        elif not isinstance(input, Tensor):
            raise DTypeError(f"{op}: `input` must be a Tensor or a PackedSequence, not {type(input).__name__}.")
        elif input.ndim == 3:
            steps, batch = input.shape[1::-1] if self.batch_first else input.shape[:2]
            output, *final = self._run(input, padded_schedule(op, steps, batch, lengths, self.batch_first), state)
        elif input.ndim == 2:
            if any(part is not None and part.ndim != 2 for part in state):
                raise ShapeError(f"{op}: for an input without a batch dimension, `hx` must have none either.")
            state = [None if part is None else part.unsqueeze(1) for part in state]
            output, *final = self._run(input, padded_schedule(op, len(input), 1, lengths, False), state)
            final = [part.squeeze(1) for part in final]
        else:
            raise ShapeError(f"{op}: `input` has shape {tuple(input.shape)}, but it must have 3 dimensions, or 2.")
        return output, tuple(final) if self._state_parts > 1 else final[0]

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}
        changed = [f"{name}={getattr(self, name)}" for name, value in defaults.items() if getattr(self, name) != value]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class LSTM(_Recurrent):
    """Gates i, f, g, o from W x + b + R h + b'; then c' = f c + i g and h' = o tanh(c').

    `forward(input, hx=None, lengths=None)` returns `output, (h_n, c_n)`.
    """

    _cell = "lstm"
    _state_parts = 2


class GRU(_Recurrent):
    """Gates r, z from W x + b + R h + b'; n = tanh(W x + b + r (R h + b')); then h' = z h + (1 - z) n.

    `forward(input, hx=None, lengths=None)` returns `output, h_n`.
    """

    _cell = "gru"


class RNN(_Recurrent):
    """h' = nonlinearity(W x + b + R h + b'), with "tanh" or "relu". The other arguments are those of LSTM.

    `forward(input, hx=None, lengths=None)` returns `output, h_n`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ArgumentError(f"RNN: `nonlinearity` must be 'tanh' or 'relu', not {nonlinearity!r}.")
        self._cell = self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
