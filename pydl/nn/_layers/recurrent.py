"""LSTM, GRU and RNN. The whole stack, over the whole batch, is one fused op, and so is a step of one of their cells."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from pydl._composites import recurrent as composites
from pydl._core.dispatch.op import helper
from pydl._core.ops._shared.sequences import Schedule, packed_schedule, padded_schedule
from pydl._core.ops.creation import empty
from pydl._core.ops.pointwise import dropout
from pydl._core.ops.rnn import WEIGHT_NAMES, recurrent, recurrent_step, weight_shapes
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_choice, checked_floating, checked_shape, checked_tensor, require
from pydl.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, kind_of
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_depth, checked_probability, checked_size
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter
from pydl.nn.utils.rnn import PackedSequence

Lengths = Tensor | Sequence[int] | None


def _state_as_list(layer: Module, hx: Any, count: int) -> list[Tensor | None]:
    """[h] or [h, c], from the form in which a user gives them."""
    if hx is None:
        return [None] * count
    parts = list(hx) if count > 1 and isinstance(hx, (tuple, list)) else [hx]
    if len(parts) != count or not (isinstance(parts[0], Tensor) and isinstance(parts[-1], Tensor)):
        wanted = "a Tensor" if count == 1 else "a pair of Tensors (h_0, c_0)"
        raise DTypeError(f"{type(layer).__name__}: `hx` must be {wanted}, not {kind_of(hx)}.")
    return parts


def _require_cell(layer: Module) -> None:
    if not hasattr(layer, "_cell"):
        raise UnsupportedError(f"{type(layer).__name__}: use or derive from LSTM, GRU, RNN or one of their cells.")


class RNNBase(Module):
    """What LSTM, GRU and RNN share.

    The input is (steps, batch, input_size), or (batch, steps, input_size) with `batch_first`, or (steps, input_size),
    or a PackedSequence. The output matches it, with directions * hidden_size features. States are
    (num_layers * directions, batch, hidden_size).

    `lengths` gives each sequence's length, in any order, zeros allowed. No work is done on the padding: the output
    there is zero, and the final state is the one at the sequence's own end.

    `recurrent_dropout` drops units of h on their way into the recurrent product, the same ones at every step of a
    sequence. `layer_norm` normalises W x and R h before the biases are added, and an LSTM's c under its tanh.
    With `peephole`, an LSTM's gates i and f also see c, and o sees c'.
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
        *,
        recurrent_dropout: float = 0.0,
        layer_norm: bool = False,
        peephole: bool = False,
    ) -> None:
        super().__init__()
        _require_cell(self)
        if peephole and self._cell != "lstm":
            raise ArgumentError(f"{type(self).__name__}: `peephole` needs a cell state, which only an LSTM has.")
        self.input_size = checked_size(self, "input_size", input_size, 1)
        self.hidden_size = checked_size(self, "hidden_size", hidden_size, 1)
        self.num_layers = checked_depth(self, num_layers, 1)
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = checked_probability(self, "dropout", dropout)
        self.bidirectional = bidirectional
        self.proj_size = checked_size(self, "proj_size", proj_size)
        require(self, not proj_size or self._cell == "lstm", "proj_size", proj_size, "0 unless the layer is an LSTM")
        require(self, proj_size < hidden_size, "proj_size", proj_size, f"below `hidden_size`, {hidden_size}")
        self.recurrent_dropout = checked_probability(self, "recurrent_dropout", recurrent_dropout)
        self.layer_norm = layer_norm
        self.peephole = peephole

        normalises_c = layer_norm and self._cell == "lstm"
        is_used: tuple[bool, ...]
        is_used = (True, True, bias, bias, peephole, layer_norm, layer_norm, normalises_c, normalises_c and bias)
        is_used = is_used if peephole or layer_norm else is_used[:4]  # A shorter list is quicker to gather and check.
        suffixes = ("", "_reverse") if bidirectional else ("",)
        self._weight_names: list[list[str | None]] = []  # In the order of WEIGHT_NAMES.
        for layer in range(num_layers):
            features = input_size if layer == 0 else len(suffixes) * (proj_size or hidden_size)
            for suffix in suffixes:
                names = [f"{name}_l{layer}{suffix}" for name in WEIGHT_NAMES]
                self._weight_names.append([name if used else None for name, used in zip(names, is_used, strict=False)])
                shapes = self._shapes(features)
                if proj_size:
                    unused = [None] * (len(WEIGHT_NAMES) - len(is_used))
                    self._weight_names[-1] += [*unused, f"weight_hr_l{layer}{suffix}"]
                for name, shape in zip(self._weight_names[-1], shapes, strict=False):
                    if name is not None:
                        self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)))
        self.reset_parameters()

    def _shapes(self, features: int) -> list[tuple[int, ...]]:
        """Those of WEIGHT_NAMES, and then that of the projection."""
        first, (gates, hidden), *vectors = weight_shapes(self._cell, features, self.hidden_size)
        return [first, (gates, self.proj_size or hidden), *vectors, (self.proj_size, hidden)]

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly within `± 1 / sqrt(hidden_size)`. Those of `layer_norm` start at 1 and 0."""
        bound = 1 / math.sqrt(self.hidden_size)
        for name, parameter in self.named_parameters(recurse=False):
            if name.startswith(("gain_", "bias_c")):
                init.constant_(parameter, 1 if name.startswith("gain_") else 0)
            else:
                init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Does nothing: the weights are packed afresh on every call."""

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names if name] for names in self._weight_names]

    def _run(self, input: Tensor, schedule: Schedule, state: list[Tensor | None]) -> list[Tensor]:
        op = type(self).__name__
        if not input.ndim or input.size(-1) != self.input_size:
            raise ShapeError(f"{op}: `input` has shape {tuple(input.shape)}, but input_size is {self.input_size}.")
        weights = [[getattr(self, name) if name else None for name in names] for names in self._weight_names]
        dropouts = (self.dropout, self.recurrent_dropout) if self.training else (0.0, 0.0)
        if self.proj_size:
            return self._run_projected(input, schedule, state, weights, *dropouts)
        return recurrent(
            op, self._cell, input, schedule, state, weights, self.hidden_size, self.bidirectional, *dropouts
        )

    @helper
    def _run_projected(
        self,
        input: Tensor,
        schedule: Schedule,
        state: list[Tensor | None],
        weights: list[list[Any]],
        between: float,
        on_state: float,
    ) -> list[Tensor]:
        """The fused op has no projection, so this takes a step at a time."""
        op, directions, count = type(self).__name__, 2 if self.bidirectional else 1, len(weights)
        x, width = checked_floating(op, "input", input), directions * self.proj_size
        for at, (names, layer) in enumerate(zip(self._weight_names, weights, strict=True)):
            shapes = self._shapes(self.input_size if at < directions else width)
            for name, weight, shape in zip(names, layer, shapes, strict=True):
                if name is not None:
                    checked_shape(op, name, weight, shape)
        starts = []
        for name, part, size in zip(("h_0", "c_0"), state, (self.proj_size, self.hidden_size), strict=True):
            shape = (count, schedule.batch, size)
            starts.append(x.new_zeros(shape) if part is None else checked_shape(op, name, part, shape))
        rows = sum(schedule.batch_sizes.tolist())
        kept_between = [dropout(x.new_ones(rows, width), between) for _ in range(1, self.num_layers) if between]
        kept = [dropout(x.new_ones(starts[0].shape[1:]), on_state) if on_state else None for _ in weights]
        return composites.stack(self._cell, schedule, x, starts, weights, directions, kept_between, kept)

    def forward(self, input: Tensor | PackedSequence, hx: Any = None, *, lengths: Lengths = None) -> tuple[Any, Any]:
        op, state = type(self).__name__, _state_as_list(self, hx, self._state_parts)
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ArgumentError(f"{op}: a PackedSequence has its own lengths, so `lengths` must be None.")
            rows = checked_tensor(op, "input.data", input.data)
            schedule = packed_schedule(op, rows.size(0), input.batch_sizes, input.sorted_indices)
            data, *final = self._run(rows, schedule, state)
            output = input._replace(data=data)
        elif not isinstance(input, Tensor):
            raise DTypeError(f"{op}: `input` must be a Tensor or a PackedSequence, not {kind_of(input)}.")
        elif input.ndim == 3:
            first, second, _ = input.shape
            steps, batch = (second, first) if self.batch_first else (first, second)
            output, *final = self._run(input, padded_schedule(op, steps, batch, lengths, self.batch_first), state)
        elif input.ndim == 2:
            if any(part is not None and part.ndim != 2 for part in state):
                raise ShapeError(f"{op}: for an input without a batch dimension, `hx` must have none either.")
            state = [None if part is None else part.unsqueeze(1) for part in state]
            output, *final = self._run(input, padded_schedule(op, input.size(0), 1, lengths, False), state)
            final = [part.squeeze(1) for part in final]
        else:
            raise ShapeError(f"{op}: `input` has shape {tuple(input.shape)}, but it must have 3 dimensions, or 2.")
        return output, tuple(final) if self._state_parts > 1 else final[0]

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}
        defaults |= {"proj_size": 0, "recurrent_dropout": 0, "layer_norm": False, "peephole": False}
        changed = [f"{name}={getattr(self, name)}" for name, value in defaults.items() if getattr(self, name) != value]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class LSTM(RNNBase):
    """Gates i, f, g, o from W x + b + R h + b'; then c' = f c + i g and h' = o tanh(c').

    `forward(input, hx=None, *, lengths=None)` returns `output, (h_n, c_n)`. With `proj_size`, each h' is then
    multiplied by `weight_hr`, so h and the output have that many features. Such a layer is not fused.
    """

    _cell = "lstm"
    _state_parts = 2


class GRU(RNNBase):
    """Gates r, z from W x + b + R h + b'; n = tanh(W x + b + r (R h + b')); then h' = z h + (1 - z) n.

    `forward(input, hx=None, *, lengths=None)` returns `output, h_n`.
    """

    _cell = "gru"


class RNN(RNNBase):
    """h' = nonlinearity(W x + b + R h + b'), with "tanh" or "relu". The other arguments are those of LSTM.

    `forward(input, hx=None, *, lengths=None)` returns `output, h_n`.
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
        self._cell = self.nonlinearity = checked_choice(self, "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class RNNCellBase(Module):
    """One step, for loops that the whole-sequence layers cannot express.

    The input is (batch, input_size) and each part of the state (batch, hidden_size), or both are without `batch`.
    `forward(input, hx=None)` returns the new state.
    """

    _cell: str
    _state_parts: ClassVar[int] = 1

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        _require_cell(self)
        self.input_size = checked_size(self, "input_size", input_size)
        self.hidden_size = checked_size(self, "hidden_size", hidden_size, 1)
        self.bias = bias
        for name, shape in zip(WEIGHT_NAMES[:4], weight_shapes(self._cell, input_size, hidden_size), strict=False):
            is_used = bias or name.startswith("weight")
            self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)) if is_used else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights and the biases uniformly within `± 1 / sqrt(hidden_size)`."""
        init._uniform_for_fan_in(self, self.hidden_size)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        op, state = type(self).__name__, _state_as_list(self, hx, self._state_parts)
        weights: list[Tensor | None] = [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]
        is_single = isinstance(input, Tensor) and input.ndim == 1
        if is_single:
            if any(part is not None and part.ndim != 1 for part in state):
                raise ShapeError(f"{op}: for an input without a batch dimension, `hx` must have none either.")
            input, state = input.unsqueeze(0), [None if part is None else part.unsqueeze(0) for part in state]
        new = recurrent_step(op, self._cell, input, state, weights, self.input_size, self.hidden_size)
        if is_single:
            new = [part.squeeze(0) for part in new]
        return tuple(new) if self._state_parts > 1 else new[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + ("" if self.bias else ", bias=False")


class LSTMCell(RNNCellBase):
    """One step of LSTM. The state is the pair (h, c)."""

    _cell = "lstm"
    _state_parts = 2


class GRUCell(RNNCellBase):
    """One step of GRU."""

    _cell = "gru"


class RNNCell(RNNCellBase):
    """One step of RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        self._cell = self.nonlinearity = checked_choice(self, "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.nonlinearity == "tanh" else f", nonlinearity={self.nonlinearity}")
