"""The int8 form of each layer. Only `quantize` makes one, from a layer whose matrices it has replaced."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pydl._core.ops._shared.sequences import Schedule, padded_schedule
from pydl._core.ops.bags import embedding_bag
from pydl._core.ops.creation import arange
from pydl._core.ops.int8 import int8_linear, int8_recurrent, int8_rows
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_tensor
from pydl.errors import ShapeError
from pydl.nn._layers import recurrent
from pydl.nn._layers.attention import MultiheadAttention
from pydl.nn._layers.embedding import Embedding, EmbeddingBag
from pydl.nn._layers.linear import Linear
from pydl.nn._module.module import Module
from pydl.nn._sparse.softmax_tree import SoftmaxTree

MOST_REPEATED_ROWS = 4096  # Of more ids than this, a bag expands only the distinct ones.


class Int8Linear(Linear):
    def forward(self, input: Tensor) -> Tensor:
        return int8_linear("Int8Linear", input, self.weight, self.bias)


class Int8Embedding(Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return int8_rows("Int8Embedding", input, self.weight)


class Int8EmbeddingBag(EmbeddingBag):
    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        op, padding = "Int8EmbeddingBag", None
        if checked_tensor(op, "input", input).numel() <= MOST_REPEATED_ROWS and self.padding_idx is None:
            ids, places = input.flatten(), arange(input.numel(), device="cpu").view(input.shape)
        else:
            ids, places = input.unique(return_inverse=True)
        rows = int8_rows(op, ids, self.weight)
        if self.padding_idx is not None:
            padding = next(iter(np.flatnonzero(ids.numpy() == self.padding_idx).tolist()), None)
        options = self.mode, False, per_sample_weights, self.include_last_offset, padding
        return embedding_bag(places, rows, offsets, None, 2, False, *options)


class Int8MultiheadAttention(MultiheadAttention):
    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        op, width = "Int8MultiheadAttention", self.embed_dim
        ends = [3] if query is key is value else [1, 3] if key is value else [1, 2, 3]
        products = [
            int8_linear(op, x, self.in_proj_weight, self.in_proj_bias, start * width, end * width)
            for x, start, end in zip((query, key, value), (0, *ends), ends, strict=False)
        ]
        return [part for product in products for part in product.split(width, -1)]


class _Int8Recurrent(recurrent.RNNBase):
    def _run(self, input: Tensor, schedule: Schedule, state: list[Tensor | None]) -> list[Tensor]:
        op = type(self).__name__
        if not input.ndim or input.size(-1) != self.input_size:
            raise ShapeError(f"{op}: `input` has shape {tuple(input.shape)}, but input_size is {self.input_size}.")
        weights = [[getattr(self, name) if name else None for name in names] for names in self._weight_names]
        return int8_recurrent(op, self._cell, input, schedule, state, weights, self.hidden_size, self.bidirectional)


class Int8LSTM(_Int8Recurrent, recurrent.LSTM):
    pass


class Int8GRU(_Int8Recurrent, recurrent.GRU):
    pass


class Int8RNN(_Int8Recurrent, recurrent.RNN):
    pass


class _Int8Cell(recurrent.RNNCellBase):
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        op, given = type(self).__name__, recurrent._state_as_list(self, hx, self._state_parts)
        leading = checked_tensor(op, "input", input).shape[:-1]
        if len(leading) > 1 or input.shape[-1:] != (self.input_size,):
            size = self.input_size
            raise ShapeError(
                f"{op}: `input` has shape {tuple(input.shape)}, but it must be (batch, {size}) or ({size},)."
            )
        shape, batch = (*leading, self.hidden_size), leading[0] if leading else 1
        if any(part is not None and part.shape != shape for part in given):
            raise ShapeError(f"{op}: for `input` of shape {tuple(input.shape)}, each part of `hx` must be {shape}.")
        x, schedule = input.reshape(batch, self.input_size), padded_schedule(op, 1, batch, None, False)
        state = [None if part is None else part.reshape(1, batch, self.hidden_size) for part in given]
        weights = [[self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]]
        _, *new = int8_recurrent(op, self._cell, x, schedule, state, weights, self.hidden_size, False)
        return tuple(part.view(shape) for part in new) if self._state_parts > 1 else new[0].view(shape)


class Int8LSTMCell(_Int8Cell, recurrent.LSTMCell):
    pass


class Int8GRUCell(_Int8Cell, recurrent.GRUCell):
    pass


class Int8RNNCell(_Int8Cell, recurrent.RNNCell):
    pass


class Int8SoftmaxTree(SoftmaxTree):
    """The tree's ops take either kind of weight, and so a TreeEmbedding needs no int8 form."""

    def _plan_load(self, prefix: str, given: dict[str, Tensor]) -> Callable[[], None]:
        where = f"load_state_dict: the tree saved for `{prefix or type(self).__name__}`"
        if "node_ids" in given and given["node_ids"].shape != self.node_ids.shape:
            raise ShapeError(f"{where} has another number of nodes. Build the layer with that tree, then quantise it.")
        return super()._plan_load(prefix, given)


# For each layer, its int8 form, and how the names of its matrices start.
FORMS: dict[type[Module], tuple[type[Module], tuple[str, ...]]] = {
    Linear: (Int8Linear, ("weight",)),
    Embedding: (Int8Embedding, ("weight",)),
    EmbeddingBag: (Int8EmbeddingBag, ("weight",)),
    SoftmaxTree: (Int8SoftmaxTree, ("weight",)),
    MultiheadAttention: (Int8MultiheadAttention, ("in_proj_weight",)),
    recurrent.LSTM: (Int8LSTM, ("weight_ih", "weight_hh")),
    recurrent.GRU: (Int8GRU, ("weight_ih", "weight_hh")),
    recurrent.RNN: (Int8RNN, ("weight_ih", "weight_hh")),
    recurrent.LSTMCell: (Int8LSTMCell, ("weight_ih", "weight_hh")),
    recurrent.GRUCell: (Int8GRUCell, ("weight_ih", "weight_hh")),
    recurrent.RNNCell: (Int8RNNCell, ("weight_ih", "weight_hh")),
}
TABLES = (Embedding, EmbeddingBag)
