"""The likeliest classes of a softmax tree. A pruned search does not suit a GPU, so this scores every class."""
from math import inf, nan

import cupy

from pydl._core.cuda import tree_distribution
from pydl._core.cuda._runtime.tree_layout import layout_of
from pydl._core.cuda.gemm import matmul
from pydl._core.cuda.memory import empty, zeros

ENTRIES_AT_ONCE = 1 << 24


def topk(tree, x, weight, bias, k, excluded, padding):
    layout, scores, classes = layout_of(tree), empty((len(x), k), x.dtype), empty((len(x), k), "int64")
    step = max(1, ENTRIES_AT_ONCE // len(weight))
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        log_probs = tree_distribution.forward(tree, matmul(x[part], weight.T, bias))
        keys = -log_probs
        if excluded is not None:
            is_out = zeros((len(keys), len(tree.classes) + 1), "bool")
            columns = layout.columns[excluded[part] if len(excluded) > 1 else excluded]
            is_out[cupy.arange(len(keys))[:, None], columns] = True
            keys = cupy.where(is_out[:, :-1], nan, keys)  # Last, even after a class that is impossible.
        best = cupy.argsort(keys, 1, kind="stable")[:, :k]
        scores[part], classes[part] = cupy.take_along_axis(log_probs, best, 1), layout.classes[best]
        if excluded is not None:
            is_out = cupy.take_along_axis(is_out, best, 1)
            scores[part] = cupy.where(is_out, -inf, scores[part])
            classes[part] = cupy.where(is_out, padding, classes[part])
    return scores, classes
