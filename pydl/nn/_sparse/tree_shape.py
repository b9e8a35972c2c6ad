"""The tree that `Tree.from_counts` builds. docs/softmax-trees.md gives the measurements behind its shape."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.topology import UNNAMED

# Every example visits the root, so it is one efficient GEMM and can afford to be wide.
ROOT_CLASSES = 480
ROOT_CLUSTERS = 320
# A lower node is visited by few examples, so each of its rows is read from memory for very little work.
MAX_FAN_OUT = 32
MIN_CLUSTER = 16


def _even_parts(totals: NDArray[np.int64], parts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Cut totals[i] into parts[i] sizes that differ by at most one, all concatenated."""
    position = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
    return np.repeat(totals // parts, parts) + (position < np.repeat(totals % parts, parts))


def _level_sizes(classes: int) -> list[NDArray[np.int64]]:
    """For each level below the root, how many of the clustered classes are under each of its nodes."""
    clusters = min(ROOT_CLUSTERS, classes // MIN_CLUSTER)
    levels = [_even_parts(np.array([classes]), np.array([clusters]))]
    remaining = math.ceil(math.log(levels[0].max()) / math.log(MAX_FAN_OUT) - 1e-9)
    for depth in range(remaining, 1, -1):
        fan_out = math.ceil(levels[-1].max() ** (1 / depth))
        levels.append(_even_parts(levels[-1], np.full(len(levels[-1]), fan_out)))
    return levels


def _bisection(points: NDArray[np.float32], left: int) -> NDArray[np.int64]:
    """An order of `points` whose first `left` are one cluster and the others another: balanced 2-means."""
    centred = points - points.mean(0)
    direction = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(4):  # Power iteration: start from the principal direction.
        direction = (centred @ direction) @ centred
        direction /= np.abs(direction).max() or 1
    for _ in range(4):
        order = np.argsort(centred @ direction, kind="stable")
        side = np.full(len(points), 1 / (len(points) - left), np.float32)
        side[order[:left]] = -1 / left
        direction = side @ centred
    return order


def _cluster(classes: NDArray[np.int64], vectors: NDArray[np.float32], levels: list[NDArray[np.int64]]) -> None:
    """Reorder `classes` so that those under each node have close vectors, halving at the nodes' boundaries."""
    boundaries = [np.cumsum(sizes) for sizes in levels]
    spans = [(0, len(classes))]
    while spans:
        start, stop = spans.pop()
        for level in boundaries:
            inside = level[np.searchsorted(level, start, "right") : np.searchsorted(level, stop)]
            if len(inside):
                middle = int(inside[len(inside) // 2])
                classes[start:stop] = classes[start:stop][_bisection(vectors[classes[start:stop]], middle - start)]
                spans += [(start, middle), (middle, stop)]
                break


def clustered_tree(
    counts: NDArray[np.float64], vectors: NDArray[Any] | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The fan-outs and ids, breadth first. The fan-outs depend on the number of classes alone."""
    by_count = np.argsort(-counts, kind="stable")
    if len(counts) <= ROOT_CLASSES + ROOT_CLUSTERS:
        return np.concatenate([[len(counts)], np.zeros_like(by_count)]), np.concatenate([[UNNAMED], by_count])
    frequent, rest = by_count[:ROOT_CLASSES], by_count[ROOT_CLASSES:]
    levels = _level_sizes(len(rest))
    if vectors is not None:
        _cluster(rest, (vectors / (np.abs(vectors).max() or 1)).astype(np.float32), levels)
    upper = [np.full(len(above), len(below) // len(above)) for above, below in pairwise(levels)]
    root = np.array([len(frequent) + len(levels[0])])
    fan_outs = [root, np.zeros_like(frequent), *upper, levels[-1], np.zeros_like(rest)]
    ids = [np.array([UNNAMED]), frequent, np.full(sum(map(len, levels)), UNNAMED), rest]
    return np.concatenate(fan_outs), np.concatenate(ids)
