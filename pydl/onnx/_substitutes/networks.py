"""The text networks that arrange their batch in NumPy, written again with tensor ops."""

from typing import Any

from pydl._core.ops.comparison import where
from pydl._core.ops.creation import arange
from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl.models import StackedLSTM, TextCNN
from pydl.nn import functional as F
from pydl.onnx._dispatch import substitute


def _padded(vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """(texts, steps, width) with zeros after each text, and where the words are. There is always a step."""
    longest: Any = lengths.max().clamp(min=1)
    steps = arange(longest)
    is_word = steps < lengths.unsqueeze(1)
    rows = where(is_word, (lengths.cumsum(0) - lengths).unsqueeze(1) + steps, vectors.size(0))
    return F.pad(vectors, (0, 0, 0, 1))[rows], is_word.unsqueeze(2)


def _max_over_time(features: Tensor, is_word: Tensor) -> Tensor:
    return where(is_word[:, 0], features.masked_fill(~is_word, -float("inf")).amax(1), 0)


@substitute(TextCNN.forward)
def _convolve(self: TextCNN, tokens: Tensor, lengths: Tensor) -> Tensor:
    words, is_word = _padded(self.embedding(tokens), lengths)
    maxima, hidden = [], words.size(2)
    for layer in self.convolutions:
        width = layer.in_features // hidden
        weight = layer.weight.view(hidden, width, hidden).transpose(1, 2)
        sums = F.conv1d(F.pad(words.transpose(1, 2), (width - 2, 1)), weight).transpose(1, 2)
        maxima.append((_max_over_time(sums, is_word) + layer.bias).tanh())
    features: Tensor = self.dropout(cat(maxima, 1))
    return features


@substitute(StackedLSTM.forward)
def _read(self: StackedLSTM, tokens: Tensor, lengths: Tensor) -> Tensor:
    words, is_word = _padded(self.dropout(self.embedding(tokens)), lengths)
    texts, states = arange(lengths.size(0)).unsqueeze(1), words
    backwards = texts, (lengths.unsqueeze(1) - 1 - arange(words.size(1))).clamp(min=0)
    for number, layer in enumerate(self.layers):
        inputs = cat([words, states], 2) if number else words
        inputs = inputs[backwards] if number % 2 else inputs
        states = layer(inputs.transpose(0, 1), lengths=lengths)[0].transpose(0, 1)
        states = states[backwards] if number % 2 else states
    features: Tensor = self.dropout(_max_over_time(states, is_word))
    return features
