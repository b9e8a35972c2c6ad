"""A network that gives each word of a sentence a tag."""

from pydl import nn
from pydl._core.ops.creation import empty
from pydl._core.ops.random import rand
from pydl._core.tensor.tensor import Tensor
from pydl.models._text import packing
from pydl.nn import functional as F


class Tagger(nn.Module):
    """A BiLSTM-CRF. A word's vector is the sum of those of its features, such as itself, its affixes and its shape.

    `forward(features, lengths)` takes sentences end to end, as ids (tokens, features of a word), in which 0 stands for
    an unknown feature. From the states h it returns the emissions W h + V relu(U h), (tokens, tags), for `crf`, which
    is given `allowed`.

    Training leaves each feature out with the chance in the buffer `rarity`, which starts as zeros. A word's features
    share one draw, so its rarest go first, and the network learns what to do with a word that it has never seen.
    """

    rarity: Tensor

    def __init__(
        self, vocabulary_size: int, tags: int, *, hidden: int = 48, dropout: float = 0.1, allowed: Tensor | None = None
    ) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(vocabulary_size, hidden, mode="sum", sparse=True, padding_idx=0)
        self.lstm = nn.LSTM(hidden, hidden, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(2 * hidden, tags)
        # Only here can what came before a word act on what comes after it.
        self.mixing = nn.Sequential(nn.Linear(2 * hidden, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, tags, False))
        self.crf = nn.CRF(tags, allowed=allowed)
        self.register_buffer("rarity", nn.init.zeros_(empty(vocabulary_size)))
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        layout, rows = packing(features, lengths)
        features = features[layout.data].long()
        if self.training:
            features = features * (rand(features.size(0), 1, device=features.device) >= self.rarity.take(features))
        words = self.dropout(self.embedding(features))
        states = self.dropout(self.lstm(layout._replace(data=words))[0].data)
        return F.embedding(rows, self.output(states) + self.mixing(states))
