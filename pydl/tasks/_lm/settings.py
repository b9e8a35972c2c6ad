"""The shape of a language model's network, as its file stores it."""

from dataclasses import dataclass
from typing import Any

from pydl.models import LanguageModel
from pydl.nn._sparse.tree import Tree
from pydl.tasks._lm.corpus import TOKENIZERS


@dataclass(frozen=True)
class Settings:
    """With the vocabulary and the weights, all that is needed to build the network again."""

    softmax: str
    cell: str
    hidden: int
    layers: int
    dropout: float
    tokenizer: str = "whitespace"
    tied_width: int | None = None

    def __post_init__(self) -> None:
        if self.softmax not in ("tree", "full"):
            raise ValueError(f"its softmax, {self.softmax!r}, is not one that this pydl has")
        if self.tokenizer not in TOKENIZERS:
            raise ValueError(f"its tokenizer, {self.tokenizer!r}, is not one that this pydl has")

    def build(self, vocabulary_size: int, tree: Tree | None) -> LanguageModel:
        sizes: dict[str, Any] = {"hidden": self.hidden, "layers": self.layers, "tied_width": self.tied_width}
        return LanguageModel(vocabulary_size, tree, cell=self.cell, dropout=self.dropout, **sizes)
