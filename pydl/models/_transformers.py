"""The networks of BERT, GPT-2 and Llama.

A batch has no padding: `tokens` holds its texts end to end, and `lengths` says how long each is. Only attention knows
where a text ends, and it takes each run of texts of one length in one call.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, repeat
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from pydl import nn
from pydl._core.ops.creation import arange, empty, from_numpy
from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ShapeError
from pydl.models._text import TextClassifier
from pydl.nn import functional as F
from pydl.nn._sparse.tree import Tree

Map = Callable[[Tensor], Tensor]
ACTIVATIONS: dict[str, Map] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}
POOLINGS = ("mean", "max", "cls")

Size = Annotated[int, lambda value: 0 < value < 2**31]
Pooling = Annotated[str, lambda value: value in POOLINGS]
Share = Annotated[float, lambda value: 0 <= value < 1]


@dataclass(frozen=True)
class Architecture:
    """A "bert" normalises after each residual sum, and the others before each branch.

    A "llama" has RMS norms, a gated feed-forward layer, and rotates queries and keys in place of a table of positions.
    """

    family: Annotated[str, lambda value: value in ("bert", "gpt2", "llama")]
    vocabulary: Size
    context: Size  # The most tokens in a text.
    layers: Size
    width: Size
    inner_width: Size
    heads: Size
    key_heads: Size  # Each serves heads / key_heads heads of queries.
    head_width: Size
    activation: Annotated[str, lambda value: value in ACTIVATIONS]
    eps: Share
    attention_bias: bool = True
    inner_bias: bool = True
    is_tied: bool = False  # Whether a decoder's output layer has the embedding's weights.

    def __post_init__(self) -> None:
        if self.heads % self.key_heads or (self.family == "llama" and self.head_width % 2):
            raise ShapeError(f"{self.heads} heads of {self.head_width} cannot share {self.key_heads} heads of keys")

    def norm(self) -> nn.Module:
        return (nn.RMSNorm if self.family == "llama" else nn.LayerNorm)(self.width, self.eps)


class Block(nn.Module):
    """Attention and a feed-forward layer, on (tokens, width). `attend` takes queries, keys and values side by side."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.family, self.activation = shape.family, shape.activation
        self.qkv = nn.Linear(shape.width, (shape.heads + 2 * shape.key_heads) * shape.head_width, shape.attention_bias)
        self.mix = nn.Linear(shape.heads * shape.head_width, shape.width, shape.attention_bias)
        self.up = nn.Linear(shape.width, shape.inner_width * (2 if shape.family == "llama" else 1), shape.inner_bias)
        self.down = nn.Linear(shape.inner_width, shape.width, shape.inner_bias)
        self.attention_norm, self.inner_norm = shape.norm(), shape.norm()

    def _feed_forward(self, x: Tensor) -> Tensor:
        inner, activation = self.up(x), ACTIVATIONS[self.activation]
        if self.family == "llama":
            gate, value = inner.chunk(2, 1)
            inner = activation(gate) * value
        else:
            inner = activation(inner)
        result: Tensor = self.down(inner)
        return result

    def forward(self, x: Tensor, attend: Map, dropout: float = 0.0) -> Tensor:
        if self.family != "bert":
            x = self.mix(attend(self.qkv(self.attention_norm(x)))).add_(x)
            result: Tensor = self._feed_forward(self.inner_norm(x)).add_(x)
        else:
            x = self.attention_norm(_dropped(self.mix(attend(self.qkv(x))), dropout).add_(x))
            result = self.inner_norm(_dropped(self._feed_forward(x), dropout).add_(x))
        return result


def _dropped(x: Tensor, dropout: float) -> Tensor:
    return F.dropout(x, dropout) if dropout else x


def _positions(lengths: Sequence[int]) -> NDArray[np.int64]:
    return np.concatenate([np.arange(length) for length in lengths])


def _attention_within(lengths: Sequence[int], shape: Architecture, dropout: float = 0.0) -> Map:
    runs = [(len(list(equals)), length) for length, equals in groupby(filter(None, lengths))]
    sizes, heads = [count * length for count, length in runs], [shape.heads, shape.key_heads, shape.key_heads]
    is_causal, is_grouped = shape.family != "bert", shape.heads > shape.key_heads

    def attend_in_run(qkv: Tensor, run: tuple[int, int]) -> Tensor:
        q, k, v = qkv.view(*run, -1, shape.head_width).transpose(1, 2).split(heads, 1)
        mixed = F.scaled_dot_product_attention(q, k, v, None, dropout, is_causal, enable_gqa=is_grouped)
        return mixed.transpose(1, 2).reshape(run[0] * run[1], -1)

    def attend(qkv: Tensor) -> Tensor:
        return attend_in_run(qkv, runs[0]) if len(runs) == 1 else cat([*map(attend_in_run, qkv.split(sizes), runs)])

    return attend


class _Transformer(nn.Module):
    """Positions are a plain parameter, so that `quantize` leaves them: they are few, and their sizes vary widely."""

    frequencies: Tensor

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.architecture = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.width, sparse=shape.family == "bert")
        if shape.family == "llama":
            self.register_buffer("frequencies", nn.init.zeros_(empty(shape.head_width // 2)))
        else:
            self.positions = nn.Parameter(nn.init.zeros_(empty(shape.context, shape.width)))
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = shape.norm()

    def _tensor(self, values: object) -> Tensor:
        """Whole numbers, on the network's device."""
        return from_numpy(np.asarray(values, np.int64)).to(self.norm.weight.device)


class Encoder(_Transformer):
    """From `tokens` (T,) to their states (T, width). It drops the share `dropout` of units in training mode."""

    def __init__(self, shape: Architecture, dropout: float = 0.0) -> None:
        super().__init__(shape)
        self.dropout = dropout

    def forward(self, tokens: Tensor, lengths: Sequence[int]) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        x: Tensor = self.embedding(tokens) + F.embedding(self._tensor(_positions(lengths)), self.positions)
        x, attend = _dropped(self.norm(x), dropout), _attention_within(lengths, self.architecture, dropout)
        for block in self.blocks if len(tokens) else ():
            x = block(x, attend, dropout)
        return x

    def pooled(self, tokens: Tensor, lengths: Sequence[int], pooling: str) -> Tensor:
        """(texts, width): the mean or the maximum of each text's states, or the first. Zeros if it has none."""
        states = self(tokens, lengths)
        if pooling == "cls":
            rows, lengths = np.flatnonzero(_positions(lengths) == 0), [min(length, 1) for length in lengths]
        else:
            rows = np.arange(len(tokens))
        starts = self._tensor([0, *accumulate(lengths[:-1])])
        return F.embedding_bag(self._tensor(rows), states, starts, mode="max" if pooling == "max" else "mean")


class EncoderClassifier(TextClassifier):
    """An encoder's pooled states, under the output layer of every text network."""

    def __init__(self, shape: Architecture, labels: int | Tree, pooling: str, dropout: float) -> None:
        super().__init__(shape.width, labels)
        self.encoder, self.pooling, self.dropout = Encoder(shape, dropout), pooling, nn.Dropout(dropout)
        nn.init.normal_(self.output.weight, std=0.02)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        features: Tensor = self.dropout(self.encoder.pooled(tokens, lengths.tolist(), self.pooling))
        return features


class KeyValueCache:
    """Room for `capacity` tokens of one text. Each key and value is written once, and read where it lies."""

    def __init__(self, decoder: "Decoder", capacity: int) -> None:
        self._shape = shape = decoder.architecture
        self._store = decoder.norm.weight.new_empty(shape.layers, 2 * shape.key_heads, capacity, shape.head_width)
        self.capacity, self.length = capacity, 0

    def filled(self, count: int) -> Iterator[Map]:
        """Each layer's attention among the first `count` tokens, which take the place of all that it held."""
        shape, within, self.length = self._shape, _attention_within([count], self._shape), count

        def attend(room: Tensor, qkv: Tensor) -> Tensor:
            room.copy_(qkv.view(count, -1, shape.head_width)[:, shape.heads :].transpose(0, 1))
            return within(qkv)

        return (partial(attend, room) for room in self._store[:, :, :count].unbind(0))

    def extended(self) -> Iterator[Map]:
        """Each layer's attention for one more token."""
        groups, width, heads = self._shape.key_heads, self._shape.head_width, self._shape.heads
        self.length += 1
        held = self._store[:, :, : self.length]

        def attend(room: Tensor, keys: Tensor, values: Tensor, qkv: Tensor) -> Tensor:
            queries, new = qkv.view(-1, width).split([heads, 2 * groups])
            room.copy_(new)
            # The heads that share keys go as rows of one matrix, so that those are read once.
            return F.scaled_dot_product_attention(queries.view(groups, -1, width), keys, values).view(1, -1)

        parts = held[:, :, -1].unbind(0), held[:, :groups].unbind(0), held[:, groups:].unbind(0)
        return (partial(attend, *layer) for layer in zip(*parts, strict=True))


class Decoder(_Transformer):
    """From `tokens` (T,) to features (T, width), from which `output` gives the logits of each next token."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape)
        self.output = nn.Linear(shape.width, shape.vocabulary, bias=False)
        self.tie()

    def tie(self) -> None:
        """Again after loading, which gives each name a Parameter of its own."""
        if self.architecture.is_tied:
            self.output.weight = self.embedding.weight

    def _rotation(self, positions: Tensor) -> Map:
        """Turns units i and i + head_width / 2 of each query and key by position * frequencies[i], and values by 0."""
        shape = self.architecture
        is_turned = arange(shape.heads + 2 * shape.key_heads, device=positions.device) < shape.heads + shape.key_heads
        angles = (positions.view(-1, 1, 1, 1) * self.frequencies) * is_turned.view(-1, 1, 1)
        cos, sin = angles.cos(), angles.sin()
        cos, sin = cat([cos, cos], 2).flatten(0, 2), cat([-sin, sin], 2).flatten(0, 2)  # A row for each half head.
        partners, sizes = self._tensor(np.arange(len(cos)) ^ 1), cos.shape

        def rotate(qkv: Tensor) -> Tensor:
            halves = qkv.view(sizes)
            return (halves * cos).addcmul(F.embedding(partners, halves), sin).view(qkv.shape)

        return rotate

    def _features(self, tokens: Tensor, positions: Tensor, attentions: Iterator[Map]) -> Tensor:
        x: Tensor = self.embedding(tokens)
        if self.architecture.family == "llama":
            attentions = map(partial(_after, self._rotation(positions)), attentions)
        else:
            x = x + F.embedding(positions, self.positions)
        for block, attend in zip(self.blocks, attentions, strict=False):
            x = block(x, attend)
        features: Tensor = self.norm(x)
        return features

    def forward(self, tokens: Tensor, lengths: Sequence[int]) -> Tensor:
        attend = _attention_within(lengths, self.architecture)
        return self._features(tokens, self._tensor(_positions(lengths)), repeat(attend))

    def read(self, tokens: Sequence[int], cache: KeyValueCache) -> Tensor:
        """Begin `cache` afresh with `tokens`, and return the logits (1, vocabulary) of the one after them."""
        features = self._features(self._tensor(tokens), self._tensor(range(len(tokens))), cache.filled(len(tokens)))
        logits: Tensor = self.output(features[-1:])
        return logits

    def step(self, token: int, cache: KeyValueCache) -> Tensor:
        """Add `token` to `cache`, and return the logits (1, vocabulary) of the next."""
        position = self._tensor([cache.length])
        logits: Tensor = self.output(self._features(self._tensor([token]), position, cache.extended()))
        return logits


def _after(first: Map, then: Map) -> Map:
    return lambda x: then(first(x))
