"""Tables of vectors, looked up by id."""

from typing import TypeVar

from pydl._core.ops.bags import embedding_bag
from pydl._core.ops.creation import empty
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_choice, checked_floating, checked_integer, checked_ndim, checked_shape
from pydl.errors import IndexRangeError
from pydl.nn import functional as F
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter

_AnEmbedding = TypeVar("_AnEmbedding", bound="Embedding")
_ABag = TypeVar("_ABag", bound="EmbeddingBag")


def _table_shape(op: str, embeddings: Tensor) -> tuple[int, int]:
    rows, width = checked_ndim(op, "embeddings", checked_floating(op, "embeddings", embeddings), 2).shape
    return rows, width


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        self.num_embeddings = checked_size(self, "num_embeddings", num_embeddings)
        self.embedding_dim = checked_size(self, "embedding_dim", embedding_dim)
        shape = self.num_embeddings, self.embedding_dim
        padding_idx = None if padding_idx is None else checked_integer(name, "padding_idx", padding_idx)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise IndexRangeError(f"{name}: `padding_idx` is {padding_idx}, but there are {num_embeddings} rows.")
        if _weight is not None:
            checked_shape(name, "_weight", checked_floating(name, "_weight", _weight), shape)
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse
        self.weight = Parameter(empty(shape, device=device, dtype=dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution, with zeros in the row `padding_idx`."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def extra_repr(self) -> str:
        defaults = {"padding_idx": None, "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False, "sparse": False}
        shown = [f"{name}={getattr(self, name)}" for name, value in defaults.items() if getattr(self, name) != value]
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *shown])


class Embedding(_Table):
    """A table of vectors: ids of any shape become (..., embedding_dim).

    With `sparse=True` the gradient holds only the rows used, and an optimizer step touches only those.
    """

    @classmethod
    def from_pretrained(
        cls: type[_AnEmbedding],
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> _AnEmbedding:
        """A layer whose weight shares the memory of `embeddings`, and is not trained if `freeze`."""
        shape = _table_shape(cls.__name__, embeddings)
        return cls(*shape, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, embeddings, freeze)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of the vectors in each bag of ids, which are never stored one by one.

    `functional.embedding_bag` describes the inputs. The result is (bags, embedding_dim).
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode = checked_choice(self, "mode", mode, ("sum", "mean", "max"))
        self.include_last_offset = include_last_offset

    @classmethod
    def from_pretrained(
        cls: type[_ABag],
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> _ABag:
        """A layer whose weight shares the memory of `embeddings`, and is not trained if `freeze`."""
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, embeddings, include_last_offset, padding_idx
        rows, width = _table_shape(cls.__name__, embeddings)
        return cls(rows, width, *options).requires_grad_(not freeze)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return embedding_bag(
            input, self.weight, offsets, *options, per_sample_weights, self.include_last_offset, self.padding_idx
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
