"""Losses as modules."""

from pydl._core.tensor import Tensor
from pydl.nn import functional as F
from pydl.nn._module import Module


class CrossEntropyLoss(Module):
    """`functional.cross_entropy` with fixed settings."""

    def __init__(self, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__()
        self.ignore_index = ignore_index
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(input, target, ignore_index=self.ignore_index, reduction=self.reduction)
