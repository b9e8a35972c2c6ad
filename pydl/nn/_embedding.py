from pydl._core.ops.creation import empty
from pydl._core.tensor import Tensor
from pydl.errors import IndexRangeError
from pydl.nn import functional as F
from pydl.nn import init
from pydl.nn._arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module import Module
from pydl.nn.parameter import Parameter


class Embedding(Module):
    """A table of vectors: ids of any shape become (..., embedding_dim).

    With `sparse=True` the gradient holds only the rows used, and an optimizer step touches only those.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = checked_size(self, "num_embeddings", num_embeddings)
        self.embedding_dim = checked_size(self, "embedding_dim", embedding_dim)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise IndexRangeError(f"Embedding: `padding_idx` is {padding_idx}, but there are {num_embeddings} rows.")
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse
        self.weight = Parameter(empty(num_embeddings, embedding_dim, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        options = {"padding_idx": self.padding_idx, "max_norm": self.max_norm, "sparse": self.sparse or None}
        shown = "".join(f", {name}={value}" for name, value in options.items() if value is not None)
        return f"{self.num_embeddings}, {self.embedding_dim}{shown}"
