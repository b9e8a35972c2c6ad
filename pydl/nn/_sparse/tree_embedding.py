from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydl._core.ops import tree as ops
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance
from pydl.nn._module.module import Module
from pydl.nn._sparse.softmax_tree import SoftmaxTree


class TreeEmbedding(Module):
    """An embedding tied to a SoftmaxTree: a class's vector is the sum of the rows of `output.weight` on its path.

    Ids of any shape give `(..., in_features)`, and the tree's `ignore_index` gives zeros. The layer owns no parameter,
    and `output` is not its child: keep `output` in the same model, which then trains and saves the weights once.
    """

    output: SoftmaxTree

    def __init__(self, output: SoftmaxTree) -> None:
        super().__init__()
        self.output = output

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "output":
            vars(self)[name] = checked_instance(self, name, value, SoftmaxTree)
        else:
            super().__setattr__(name, value)

    @property
    def weight(self) -> Tensor:
        """`output.weight`, which has a row for each node rather than for each class."""
        return self.output.weight

    @property
    def embedding_dim(self) -> int:
        """The length of each vector, which is `output.in_features`."""
        return self.output.in_features

    def forward(self, input: Tensor) -> Tensor:
        output = self.output
        return ops.tree_embedding(
            output.tree._topology, input, output.weight, output.ignore_index, output.max_norm, output.sparse
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> TreeEmbedding:
        if recurse:
            self.output._apply(fn)
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        return f"{self.output.tree.n_classes}, {self.embedding_dim}"
