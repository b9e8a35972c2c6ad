"""The dynamic programmes of CTC and of the CRF, on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import from_numpy
from pydl._core.ops.joining import cat, stack
from pydl._core.tensor.tensor import Tensor

Ids = NDArray[np.int64]
NEVER = -1e30  # For minus infinity, whose higher derivatives would be NaN.


def _log_sum(terms: Tensor, dim: int) -> Tensor:
    peak = terms.detach().amax(dim, keepdim=True)
    return (terms - peak).exp().sum(dim).log() + peak.squeeze(dim)


def ctc(log_probs: Tensor, labels: Ids, sizes: Ids, lengths: Ids, blank: int, weights: NDArray[Any]) -> Tensor:
    """The weighted losses, each plus the probabilities of all its frames, since that has PyTorch's gradient."""
    steps, batch, _ = log_probs.shape
    ids = np.full((batch, 2 * sizes.max(initial=0) + 3), blank)  # Two that are never reached, and then the states.
    ids[:, 3::2][np.arange(ids.shape[1] // 2 - 1) < sizes[:, None]] = labels
    may_skip = from_numpy(ids[:, 2:] != ids[:, :-2])
    is_running = from_numpy(np.arange(steps)[:, None, None] < lengths[:, None])
    frames = log_probs.where(is_running, NEVER).clamp(min=NEVER)
    emitted = frames.gather(2, from_numpy(ids[:, 2:]).expand(steps, batch, -1))
    alphas = log_probs.new_full(ids.shape, NEVER)
    alphas[:, 2] = 0
    for frame, is_used in zip(emitted.unbind(), is_running.unbind(), strict=True):
        ways = stack([alphas[:, 2:], alphas[:, 1:-1], alphas[:, :-2].where(may_skip, NEVER)])
        alphas = cat([alphas[:, :2], _log_sum(ways, 0) + frame], 1).where(is_used, alphas)
    ends = alphas.gather(1, from_numpy(2 * sizes[:, None] + np.arange(1, 3)))
    return (frames.exp().sum((0, 2)) - _log_sum(ends, 1)) * from_numpy(weights).to(log_probs.dtype)


def crf(emissions: Tensor, transitions: Tensor, path: Ids, bounds: Ids) -> Tensor:
    """Each sequence's log-likelihood."""
    sizes, tags = np.diff(bounds), emissions.size(1)
    if not len(path):
        return emissions.new_zeros(len(sizes))
    before, lasts = np.roll(path, 1), bounds[1:][sizes > 0] - 1
    before[bounds[:-1][sizes > 0]] = tags
    own, is_last = from_numpy(path), from_numpy(np.isin(np.arange(len(path)), lasts))
    terms = emissions.gather(1, own[:, None])[:, 0] + transitions[from_numpy(before), own]
    terms = terms + transitions[-1][own].where(is_last, 0)
    scores = terms.new_zeros(len(sizes)).index_add(0, from_numpy(np.repeat(np.arange(len(sizes)), sizes)), terms)

    emissions, transitions = emissions.clamp(min=NEVER), transitions.clamp(min=NEVER)
    rows = np.minimum(np.arange(sizes.max())[:, None] + bounds[:-1], len(path) - 1)
    first, *others = emissions[from_numpy(rows)].unbind()
    alphas = first + transitions[tags]
    for step, emitted in enumerate(others, 1):
        following = _log_sum(alphas[:, :, None] + transitions[:tags], 1) + emitted
        alphas = following.where(from_numpy(step < sizes[:, None]), alphas)
    return scores - _log_sum(alphas + transitions[-1], 1).where(from_numpy(sizes > 0), 0)
