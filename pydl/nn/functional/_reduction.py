"""How the losses weigh and reduce their terms."""

from pydl._core.ops.comparison import where
from pydl._core.ops.pointwise import binary
from pydl._core.ops.softmax import reduced_losses
from pydl._core.tensor.tensor import Tensor
from pydl._ops.pointwise import Binary

# terms * weights, where a weight of 0 cancels an infinite term, as that of a masked logit is. A NaN stays.
weighted: Binary = binary(
    "weighted", lambda g, b: g * b, lambda g, a, b: weighted(a, where((b == 0) & a.isinf(), 0, g))
)


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two older flags win over `reduction` if either is given."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(op: str, losses: Tensor, size_average: bool | None, reduce: bool | None, reduction: str) -> Tensor:
    return reduced_losses(op, losses, chosen_reduction(size_average, reduce, reduction), losses.numel())
