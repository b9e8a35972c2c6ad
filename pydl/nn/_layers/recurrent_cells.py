"""LSTMCell, GRUCell and RNNCell: one fused step, for loops that the whole-sequence layers cannot express."""

from typing import Any, ClassVar

from pydl._core.ops.creation import empty
from pydl._core.ops.rnn import WEIGHT_NAMES, recurrent_step, weight_shapes
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ShapeError
from pydl.nn import init
from pydl.nn._layers.recurrent import state_as_list
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_choice, checked_size
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter


class _Cell(Module):
    """What the three cells share.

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
        self.input_size = checked_size(self, "input_size", input_size)
        self.hidden_size = checked_size(self, "hidden_size", hidden_size, 1)
        self.bias = bias
        for name, shape in zip(WEIGHT_NAMES[:4], weight_shapes(self._cell, input_size, hidden_size), strict=False):
            is_used = bias or name.startswith("weight")
            self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)) if is_used else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._uniform_for_fan_in(self, self.hidden_size)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        op, state = type(self).__name__, state_as_list(self, hx, self._state_parts)
        weights: list[Tensor | None] = [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]
        if isinstance(input, Tensor) and input.ndim == 1:
            if any(part is not None and part.ndim != 1 for part in state):
                raise ShapeError(f"{op}: for an input without a batch dimension, `hx` must have none either.")
            state = [None if part is None else part.unsqueeze(0) for part in state]
            batched = recurrent_step(
                op, self._cell, input.unsqueeze(0), state, weights, self.input_size, self.hidden_size
            )
            new = [part.squeeze(0) for part in batched]
        else:
            new = recurrent_step(op, self._cell, input, state, weights, self.input_size, self.hidden_size)
        return tuple(new) if self._state_parts > 1 else new[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + ("" if self.bias else ", bias=False")


class LSTMCell(_Cell):
    """One step of LSTM. The state is the pair (h, c)."""

    _cell = "lstm"
    _state_parts = 2


class GRUCell(_Cell):
    """One step of GRU."""

    _cell = "gru"


class RNNCell(_Cell):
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
