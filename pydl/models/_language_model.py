"""A recurrent word-level language model."""

from typing import Any

from pydl import nn
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.models._context_layer import ContextLayer
from pydl.nn import functional as F
from pydl.nn._sparse.tree import Tree

CELLS: dict[str, type[nn.LSTM | nn.GRU]] = {"lstm": nn.LSTM, "gru": nn.GRU}
WORD_DROPOUT = 0.25  # As a share of `dropout`.


class LanguageModel(nn.Module):
    """Embedding, stacked LSTM or GRU, and a softmax over the next word: along `tree` if given, else a full one.

    With `tied_width`, the embedding and the softmax share weights of that width. Word vectors are then normalised on
    their way in, whole words are dropped too, and the last layer's output is projected to that width. To that is added
    a slow memory of the words so far, whose sums are the last part of the state.
    """

    embedding: nn.Embedding | nn.TreeEmbedding
    output: nn.Linear | nn.SoftmaxTree

    def __init__(
        self,
        vocabulary_size: int,
        tree: Tree | None = None,
        *,
        cell: str = "lstm",
        hidden: int = 200,
        layers: int = 2,
        dropout: float = 0.2,
        tied_width: int | None = None,
    ) -> None:
        super().__init__()
        if cell not in CELLS:
            raise ArgumentError(f"LanguageModel: `cell` must be 'lstm' or 'gru', not {cell!r}.")
        width = hidden if tied_width is None else tied_width
        if tied_width is None:
            self.embedding = nn.Embedding(vocabulary_size, hidden, sparse=True)
        self.dropout = nn.Dropout(dropout)
        self.rnn = CELLS[cell](width, hidden, layers, dropout=dropout)
        self.projection = None if tied_width is None else nn.Linear(hidden, width)
        self.context = None if tied_width is None else ContextLayer(width)
        self.output = nn.Linear(width, vocabulary_size) if tree is None else nn.SoftmaxTree(width, tree)
        if tied_width is None:
            nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        elif isinstance(self.output, nn.SoftmaxTree):
            self.embedding = nn.TreeEmbedding(self.output)
        else:
            self.embedding = nn.Embedding(vocabulary_size, width)
            self.embedding.weight = self.output.weight

    def _run(self, tokens: Tensor, state: Any, is_traced: bool = False) -> tuple[Tensor, Any, Tensor]:
        """What `forward` returns, and the last recurrent layer's output. A trace must not depend on the steps."""
        vectors = self.embedding(tokens)
        if self.projection is None or self.context is None:
            outputs, state = self.rnn(self.dropout(vectors), state)
            return self.dropout(outputs).flatten(0, 1), state, outputs
        # A softmax wants short rows for common words and long ones for rare words, and the cell wants neither.
        vectors = F.layer_norm(vectors, vectors.shape[-1:])
        if self.training and self.dropout.p:
            vectors = vectors * F.dropout(vectors.new_ones(*tokens.shape, 1), WORD_DROPOUT * self.dropout.p)
        vectors, is_lstm = self.dropout(vectors), isinstance(self.rnn, nn.LSTM)
        outputs, after = self.rnn(vectors, state and (state[:-1] if is_lstm else state[0]))
        added, sums = (self.context.at_once if is_traced else self.context)(vectors, state and state[-1])
        features = self.projection(self.dropout(outputs)) + added
        return features.flatten(0, 1), (*after, sums) if is_lstm else (after, sums), outputs

    def forward(self, tokens: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Features (steps * batch, tied_width or hidden) for tokens (steps, batch), and the state after them."""
        return self._run(tokens, state)[:2]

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
