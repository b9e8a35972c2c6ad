"""Scaled dot-product attention."""

import math

from pydl._core.ops.creation import arange
from pydl._core.tensor.tensor import Tensor


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    shape: tuple[int, ...],
    scale: float,
    is_causal: bool,
    kept: Tensor | None,
) -> list[Tensor]:
    """The result, and the weights, which have `shape`. `kept` holds dropout's factor for each of those."""
    queries, keys = (arange(size, device=query.device) for size in shape[-2:])
    is_hidden = (keys > queries[:, None]) & is_causal
    if mask is not None:
        is_hidden = is_hidden | (mask == -math.inf if mask.is_floating_point() else ~mask)
    # Padding may hold anything, NaN included.
    is_unseen, sees_nothing = is_hidden.all(-2).unsqueeze(-1), is_hidden.all(-1, True)
    scores = query.where(~sees_nothing, 0) @ key.where(~is_unseen, 0).mT * scale
    if mask is not None and mask.is_floating_point():
        scores = scores + mask.to(scores.dtype)
    scores = scores.masked_fill(is_hidden, -math.inf).masked_fill(sees_nothing, 0)
    weights = scores.softmax(-1).masked_fill(sees_nothing, 0).expand(shape)
    weights = weights if kept is None else weights * kept
    return [weights @ value.where(~is_unseen, 0), weights]
