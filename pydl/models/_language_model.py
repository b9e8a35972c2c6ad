"""A recurrent word-level language model."""

from typing import Any

from pydl import nn
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.nn import functional as F
from pydl.nn._tree import Tree

CELLS: dict[str, type[nn.LSTM | nn.GRU]] = {"lstm": nn.LSTM, "gru": nn.GRU}


class LanguageModel(nn.Module):
    """Embedding, stacked LSTM or GRU, and a softmax over the next word: along `tree` if given, else a full one."""

    def __init__(
        self,
        vocabulary_size: int,
        tree: Tree | None = None,
        *,
        cell: str = "lstm",
        hidden: int = 200,
        layers: int = 2,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        if cell not in CELLS:
            raise ArgumentError(f"LanguageModel: `cell` must be 'lstm' or 'gru', not {cell!r}.")
        self.embedding = nn.Embedding(vocabulary_size, hidden, sparse=True)
        self.dropout = nn.Dropout(dropout)
        self.rnn = CELLS[cell](hidden, hidden, layers, dropout=dropout)
        self.output = nn.Linear(hidden, vocabulary_size) if tree is None else nn.SoftmaxTree(hidden, tree)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def forward(self, tokens: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Features (steps * batch, hidden) for tokens (steps, batch), and the state after them."""
        features, state = self.rnn(self.dropout(self.embedding(tokens)), state)
        return self.dropout(features).flatten(0, 1), state

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean of -log p(target), leaving out targets of -100."""
        if isinstance(self.output, nn.SoftmaxTree):
            return self.output.loss(features, targets.flatten())
        return F.cross_entropy(self.output(features), targets.flatten())

    def log_prob(self, features: Tensor) -> Tensor:
        """(N, vocabulary_size): the log-probability of every next word."""
        if isinstance(self.output, nn.SoftmaxTree):
            return self.output.log_prob(features)
        return F.log_softmax(self.output(features), 1)
