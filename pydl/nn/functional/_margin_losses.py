"""Losses that ask for a margin between scores, or between distances."""

from collections.abc import Callable

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.tensor.dtypes import int64
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_floating, checked_ndim, checked_number, checked_shape, checked_tensor, require
from pydl.errors import DTypeError, IndexRangeError, ShapeError
from pydl.nn.functional._activations import logsigmoid
from pydl.nn.functional._reduction import reduced, weighted
from pydl.nn.functional._similarity import pairwise_distance


@public_op
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where the target is 1, and max(0, margin - input) where it is -1."""
    op = "hinge_embedding_loss"
    shortfall = (checked_number(op, "margin", margin) - checked_floating(op, "input", input)).clamp(min=0)
    terms = where(checked_tensor(op, "target", target) != 1, shortfall, 0) + where(target != -1, input, 0)
    return reduced(op, terms, size_average, reduce, reduction)


@public_op
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1."""
    op = "soft_margin_loss"
    margins = checked_floating(op, "input", input) * checked_tensor(op, "target", target).expand(input.shape)
    return reduced(op, -logsigmoid(margins), size_average, reduce, reduction)


@public_op
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes in the last dimension before it is reduced."""
    op = "multilabel_soft_margin_loss"
    positive = weighted(logsigmoid(checked_floating(op, "input", input)), checked_tensor(op, "target", target))
    terms = weighted(logsigmoid(-input), target - 1) - positive
    terms = terms if weight is None else weighted(terms, checked_tensor(op, "weight", weight))
    return reduced(op, terms.mean(-1), size_average, reduce, reduction)


def _scores(op: str, input: Tensor, target: Tensor) -> Tensor:
    """As (examples, classes)."""
    if checked_tensor(op, "target", target).dtype is not int64:
        raise DTypeError(f"{op}: `target` must hold int64 class ids, not {target.dtype}. Use .long().")
    checked_ndim(op, "input", checked_floating(op, "input", input), 0, 1, 2)
    return input if input.ndim == 2 else input.reshape(1, input.numel())


@public_op
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The sum of max(0, margin - input[target] + input[i])^p over the other classes i, over the number of classes.

    `input` is ([N,] classes), and `weight` scales an example by its target's.
    """
    op, scores = "multi_margin_loss", _scores("multi_margin_loss", input, target)
    require(op, checked_number(op, "p", p) in (1, 2), "p", p, "1 or 2")
    if target.ndim > 1 or target.numel() != scores.size(0):
        raise ShapeError(f"{op}: `target` of shape {tuple(target.shape)} does not fit {tuple(input.shape)}.")
    ids = target.reshape(scores.size(0), 1)
    shortfalls = (checked_number(op, "margin", margin) - scores.gather(1, ids) + scores).relu().scatter(1, ids, 0)
    terms = (shortfalls**p).mean(1)
    if weight is not None:
        terms = terms * checked_shape(op, "weight", weight, (scores.size(1),)).detach()[ids[:, 0]]
    return reduced(op, terms.reshape(target.shape), size_average, reduce, reduction)


@public_op
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """The sum of max(0, 1 - input[j] + input[i]) over targets j and other classes i, over the number of classes.

    `input` and `target` are ([N,] classes). An example's targets are its ids before the first -1.
    """
    op, scores = "multilabel_margin_loss", _scores("multilabel_margin_loss", input, target)
    if (target.shape or (1,)) != (input.shape or (1,)):
        raise ShapeError(f"{op}: `target` of shape {tuple(target.shape)} does not fit {tuple(input.shape)}.")
    ids = target.reshape(scores.shape)
    if ((ids < -1) | (ids >= scores.size(1))).any():
        raise IndexRangeError(f"{op}: `target` must hold ids from -1 to {scores.size(1) - 1}.")
    is_listed = (ids < 0).cumsum(1) == 0
    longest = int(is_listed.any(0).sum())
    is_listed, ids = is_listed[:, :longest], ids[:, :longest].clamp(min=0)
    is_other = scores.new_zeros(scores.shape).scatter_add(1, ids, is_listed.to(scores.dtype)) == 0
    shortfalls = (1 - scores.gather(1, ids).unsqueeze(2) + scores.unsqueeze(1)).relu()
    terms = where(is_listed.unsqueeze(2) & is_other.unsqueeze(1), shortfalls, 0).sum(1).mean(1)
    return reduced(op, terms.reshape(input.shape[:-1]), size_average, reduce, reduction)


@public_op
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any distance, by default `pairwise_distance`."""
    op = "triplet_margin_with_distance_loss"
    distance: Callable[[Tensor, Tensor], Tensor] = pairwise_distance if distance_function is None else distance_function
    require(op, callable(distance), "distance_function", distance, "a function")
    ndim = checked_tensor(op, "anchor", anchor).ndim
    near = distance(anchor, checked_ndim(op, "positive", positive, ndim))
    far = distance(anchor, checked_ndim(op, "negative", negative, ndim))
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced(op, (checked_number(op, "margin", margin) + near - far).clamp(min=0), None, None, reduction)
