"""The likeliest classes of a softmax tree. A search finds a few, one at a time. For many, every class is scored."""
from math import inf, nan

import cupy

from pydl._core.cuda import ranking, tree_distribution
from pydl._core.cuda._runtime.launcher import WARP, load, per_row
from pydl._core.cuda._runtime.tree_layout import layout_of
from pydl._core.cuda.gemm import matmul
from pydl._core.cuda.memory import empty, zeros

KERNELS = load("tree_search")
ENTRIES_AT_ONCE = 1 << 24
MOST_SEARCHED = 128
# Each step of a search scans the whole frontier. If it opens every node, as a flat distribution or a NaN makes it do,
# a thread reads at most this many scores. Beyond that, as in a large binary tree, every class is scored.
MOST_SCANNED = 1 << 24


cdef tuple grid_for(tree, blocks):
    return per_row(blocks, tree.max_fan_out * WARP // 4)


def _search(tree, scores, classes, x, weight, bias, excluded, padding):
    layout = layout_of(tree)
    root = matmul(x, weight[:layout.root_fan_out].T)
    grid = grid_for(tree, min(len(x), max(1, ENTRIES_AT_ONCE // len(weight))))
    frontier = grid[0], len(weight)
    KERNELS.search(
        grid, scores, classes, root, empty((grid[0], tree.max_fan_out), x.dtype), empty(frontier, "float64"),
        empty(frontier, "int64"), x, weight, bias, excluded, padding, layout.fan_outs, layout.first_rows, layout.ids,
        layout.columns,
    )


def _rank_all(tree, scores, classes, x, weight, bias, excluded, padding):
    layout, log_probs = layout_of(tree), tree_distribution.forward(tree, matmul(x, weight.T, bias))
    keys = -log_probs
    if excluded is not None:
        is_out = zeros((len(keys), len(tree.classes) + 1), "bool")
        is_out[cupy.arange(len(keys))[:, None], layout.columns[excluded]] = True
        keys = cupy.where(is_out[:, :-1], nan, keys)  # Last, even after a class that is impossible.
    best = ranking.leading(keys, scores.shape[1], False)
    scores[...], classes[...] = cupy.take_along_axis(log_probs, best, 1), layout.classes[best]
    if excluded is not None:
        is_out = cupy.take_along_axis(is_out, best, 1)
        scores[...], classes[...] = cupy.where(is_out, -inf, scores), cupy.where(is_out, padding, classes)


def topk(tree, x, weight, bias, k, excluded, padding):
    scores, classes = empty((len(x), k), x.dtype), empty((len(x), k), "int64")
    layout = layout_of(tree)
    searches = k <= MOST_SEARCHED and len(layout.inner) * len(weight) <= MOST_SCANNED * grid_for(tree, 1)[1]
    find, width = (_search, layout.root_fan_out) if searches else (_rank_all, len(weight))
    step = max(1, ENTRIES_AT_ONCE // width)
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        own = excluded if excluded is None or len(excluded) == 1 else excluded[part]
        find(tree, scores[part], classes[part], x[part], weight, bias, own, padding)
    return scores, classes
