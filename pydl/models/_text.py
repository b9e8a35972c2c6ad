"""Three networks that classify texts. They differ only in how a text becomes a vector.

A batch has no padding: `tokens` holds its texts end to end, and `lengths` says how long each is. A text may be empty.
"""

from typing import Any

import numpy as np

from pydl import nn
from pydl._core.ops.creation import arange, empty, empty_like, from_numpy, full, tensor
from pydl._core.ops.joining import cat
from pydl._core.tensor.dtypes import float32
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.nn import functional as F
from pydl.nn._sparse.tree import Tree
from pydl.nn.utils.rnn import PackedSequence


def _starts(lengths: Tensor) -> Tensor:
    return lengths.cumsum(0) - lengths


def _owners(lengths: Tensor) -> Tensor:
    """The text that each token belongs to, which is the number of those that have ended before it."""
    return lengths.cumsum(0).bincount().cumsum(0)[:-1]


def packing(tokens: Tensor, lengths: Tensor) -> tuple[PackedSequence, Tensor]:
    """The positions of `tokens` as a packed sequence, and the row in it of each token.

    That holds every text's first word, longest text first, then every second word, and so on.
    """
    sizes, places = lengths.cpu(), arange(tokens.size(0))
    owners, order = _owners(sizes), sizes.argsort(descending=True, stable=True)
    steps, ranks = places - _starts(sizes)[owners], order.argsort()
    counts = steps.bincount()
    rows, packed = _starts(counts)[steps] + ranks[owners], empty_like(places)
    packed[rows] = places
    return PackedSequence(packed.to(tokens.device), counts, order, ranks), rows.to(tokens.device)


def _max_over_time(features: Tensor, rows: Tensor, lengths: Tensor) -> Tensor:
    """The maximum of each text's `rows` of `features`; zeros for an empty text."""
    return F.embedding_bag(rows, features, _starts(lengths), mode="max")


class TextClassifier(nn.Module):
    """The output layer that the networks share: a softmax over `labels` classes, or along them if they are a Tree.

    A subclass's `forward(tokens, lengths)` gives the features (texts, width) that these methods take.
    """

    def __init__(self, width: int, labels: int | Tree) -> None:
        super().__init__()
        self.output = nn.SoftmaxTree(width, labels) if isinstance(labels, Tree) else nn.Linear(width, labels)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean over texts of the mean of -log p over a text's labels. `targets` (texts, most) is padded by -100."""
        is_real = (targets >= 0).to(features.dtype)
        if isinstance(self.output, nn.SoftmaxTree):
            log_probs = self.output(features.repeat_interleave(targets.size(1), 0), targets.flatten())
        else:
            log_probs = self.log_prob(features).gather(1, targets.clamp(min=0))
        shares = is_real / is_real.sum(1, keepdim=True).clamp(min=1)
        loss: Tensor = -(log_probs.view_as(shares) * shares).sum() / targets.size(0)
        return loss

    def log_prob(self, features: Tensor) -> Tensor:
        """(texts, labels)."""
        if isinstance(self.output, nn.SoftmaxTree):
            return self.output.log_prob(features)
        return F.log_softmax(self.output(features), 1)

    def topk(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """(log_probs, labels) of the `k` likeliest labels, or of all if there are fewer, best first."""
        if isinstance(self.output, nn.SoftmaxTree):
            return self.output.topk(features, k)
        log_probs, labels = self.log_prob(features).topk(min(k, self.output.out_features), 1)
        return log_probs, labels

    def _in_parts(self, tokens: Tensor, size: int) -> Tensor:
        """The features of one long text in evaluation, with activations for no more than `size` tokens at a time."""
        features: Tensor = self(tokens, tensor([len(tokens)], device=tokens.device))  # A bag keeps none.
        return features


class BagOfNgrams(TextClassifier):
    """The sum of a vector for each n-gram, over the square root of their number. Its tokens are n-grams' ids.

    Each vector is scaled by its n-gram's entry in the buffer `importance`, which starts as ones and is not trained.
    """

    importance: Tensor

    def __init__(self, vocabulary_size: int, labels: int | Tree, *, hidden: int = 128, dropout: float = 0.5) -> None:
        super().__init__(hidden, labels)
        # Zeros: an n-gram that was seldom seen then adds little, not noise.
        table = nn.init.zeros_(empty(vocabulary_size, hidden, dtype=float32))
        self.embedding = nn.EmbeddingBag.from_pretrained(table, freeze=False, mode="sum", sparse=True)
        self.register_buffer("importance", from_numpy(np.ones(vocabulary_size, np.float32)))
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        sums = self.embedding(tokens, _starts(lengths), self.importance.take(tokens.long()))
        features: Tensor = self.dropout(sums * lengths.clamp(min=1).to(sums.dtype).rsqrt().unsqueeze(1))
        return features


class TextCNN(TextClassifier):
    """Embedding, then convolutions over 3 and over 4 words side by side, each with tanh and a maximum over time."""

    _float_layers = ("convolutions",)  # For `quantize`: `forward` reads their weights.

    def __init__(self, vocabulary_size: int, labels: int | Tree, *, hidden: int = 128, dropout: float = 0.0) -> None:
        super().__init__(2 * hidden, labels)
        self.embedding = nn.Embedding(vocabulary_size, hidden, sparse=True)
        self.convolutions = nn.ModuleList(nn.Linear(width * hidden, hidden) for width in (3, 4))
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        # Words repeat, so each distinct one is multiplied once by each offset's weights. A window's sum is then a bag.
        (words, which), host_lengths = tokens.cpu().unique(return_inverse=True), lengths.cpu()  # One wait for a GPU.
        vectors = F.pad(self.embedding(words.to(tokens.device)), (0, 0, 0, 1))  # Zeros, past a text's ends.
        rows, maxima, hidden = arange(tokens.size(0)), [], vectors.size(1)
        places = rows + 2 * (_owners(host_lengths) + 1)
        spaced = full((tokens.size(0) + 2 * lengths.size(0) + 2,), words.size(0))
        spaced[places] = which
        rows, around = rows.to(tokens.device), spaced[places.unsqueeze(1) + arange(-2, 2)].to(tokens.device)
        for layer in self.convolutions:
            width = layer.in_features // hidden  # Its window is the `width` words that end with the next one.
            windows = around[:, -width:] * width + arange(width, device=tokens.device)
            weight = layer.weight.view(hidden, width, hidden).transpose(0, 1).flatten(0, 1)
            terms = F.linear(vectors, weight).view(-1, hidden)
            sums = F.embedding_bag(windows, terms, mode="sum")
            maxima.append((_max_over_time(sums, rows, lengths) + layer.bias).tanh())
        features: Tensor = self.dropout(cat(maxima, 1))
        return features

    def _in_parts(self, tokens: Tensor, size: int) -> Tensor:
        maxima = []
        for start in range(0, len(tokens), size):
            stop = min(start + size, len(tokens))
            vectors = self.embedding(tokens[max(start - 2, 0) : stop + 1])
            vectors = F.pad(vectors, (0, 0, max(2 - start, 0), int(stop == len(tokens))))
            windows = cat([vectors[offset : offset + stop - start] for offset in range(4)], 1)
            sums = [layer(windows[:, -layer.in_features :]) for layer in self.convolutions]
            maxima.append(cat(sums, 1).amax(0, keepdim=True))
        return cat(maxima).amax(0, keepdim=True).tanh()


class StackedLSTM(TextClassifier):
    """Embedding, then peephole LSTMs that read forwards and backwards in turn, and a maximum over time.

    Each layer above the first sees the words as well as the layer below. `layers` is odd, so the last reads forwards.
    """

    def __init__(
        self, vocabulary_size: int, labels: int | Tree, *, hidden: int = 64, layers: int = 3, dropout: float = 0.2
    ) -> None:
        if layers < 1 or layers % 2 == 0:
            raise ArgumentError(f"StackedLSTM: `layers` must be odd and positive, not {layers}.")
        super().__init__(hidden, labels)
        self.embedding = nn.Embedding(vocabulary_size, hidden, sparse=True)
        self.layers = nn.ModuleList(nn.LSTM(hidden * (2 if n else 1), hidden, peephole=True) for n in range(layers))
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        layout, rows = packing(tokens, sizes := lengths.cpu())
        packed, owners = layout.data, _owners(sizes)
        opposite = (2 * _starts(sizes) + sizes - 1)[owners] - arange(tokens.size(0))  # Reverses every text.
        mirror = rows[opposite.to(tokens.device)[packed]]

        words = states = self.dropout(self.embedding(tokens[packed]))
        for number, layer in enumerate(self.layers):
            inputs = cat([words, states], 1) if number else words
            inputs = F.embedding(mirror, inputs) if number % 2 else inputs
            states = layer(layout._replace(data=inputs))[0].data
            states = F.embedding(mirror, states) if number % 2 else states
        features: Tensor = self.dropout(_max_over_time(states, rows, lengths))
        return features

    def _in_parts(self, tokens: Tensor, size: int) -> Tensor:
        # A pass for each layer, in its direction. It keeps only the layer's state on entering each part, from which
        # the passes of the layers above compute its outputs again.
        parts, maxima = tokens.split(size), []
        entering: list[dict[int, Any]] = [{} for _ in self.layers]
        for top in range(len(self.layers)):
            state = None
            for part in range(len(parts))[:: -1 if top % 2 else 1]:
                entering[top][part] = state
                words = states = self.embedding(parts[part]).unsqueeze(1)
                for number in range(top + 1):
                    inputs = cat([words, states], 2) if number else words
                    states, state = self.layers[number](
                        inputs.flip(0) if number % 2 else inputs, entering[number][part]
                    )
                    states = states.flip(0) if number % 2 else states
                state = tuple(each.clone() for each in state or ())  # A view could keep the whole part alive.
                maxima.append(states.amax(0))
        return cat(maxima[-len(parts) :]).amax(0, keepdim=True)
