"""Training one label tree: its shape, which texts each node learns from, and its weights in order of feature."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.clustering import cluster, label_vectors
from pydl._core.linear.matrix import SparseMatrix
from pydl._core.linear.solver import solve
from pydl.tasks._text.linear.journal import Arrays, Journal
from pydl.tasks._text.texts import Ragged, Rows

MOST_LABELS_IN_ONE_NODE = 128
LEAF_SIZE, FAN_OUT_BITS = 128, 5
LABEL_VECTOR_SIZE = 256
PAIRS_AT_ONCE = 1 << 20  # Of a text and a node. Ctrl-C is heard between such parts of a tree.


class LabelTree(NamedTuple):
    """docs/file-formats.md describes the arrays."""

    levels: NDArray[np.int64]
    labels: NDArray[np.int32]
    bounds: NDArray[np.int64]
    weights: NDArray[np.uint32]
    scales: NDArray[np.float32]
    biases: NDArray[np.float32]


class SolverSettings(NamedTuple):
    cost: float
    bias: float
    passes: int
    smallest: float


def level_sizes(labels: int) -> list[int]:
    """The number of nodes in each level below the root. The last has one for each label."""
    if labels <= MOST_LABELS_IN_ONE_NODE:
        return [labels]
    depth = ((labels - 1) // LEAF_SIZE).bit_length()
    levels = math.ceil(depth / FAN_OUT_BITS)
    return [1 << math.ceil(depth * (level + 1) / levels) for level in range(levels)] + [labels]


def _grouped(keys: Rows, groups: int) -> tuple[Rows, Rows]:
    """The order that sorts by key and keeps equal ones as they are, and where each key starts in it."""
    order = np.argsort(keys.astype(np.min_scalar_type(groups)), kind="stable")  # A radix sort, up to 16 bits.
    return order, np.append(0, np.cumsum(np.bincount(keys, minlength=groups)))


def _parts(bounds: Rows) -> Iterator[slice]:
    """Runs of nodes with about PAIRS_AT_ONCE examples, as slices of their bounds."""
    cuts = np.searchsorted(bounds[:-1], np.arange(PAIRS_AT_ONCE, bounds[-1], PAIRS_AT_ONCE)).tolist()
    return (slice(start, stop + 1) for start, stop in pairwise(sorted({0, *cuts, len(bounds) - 1})))


class TreeTrainer:
    """Trains trees on the texts `rows` of `matrix`. `targets` has the labels of all its texts."""

    def __init__(self, matrix: SparseMatrix, targets: Ragged, rows: Rows, labels: int, journal: Journal) -> None:
        chosen = targets.only(rows)
        self._matrix, self._sizes, self._journal = matrix, level_sizes(labels), journal
        self._texts, self._labels = np.repeat(rows.astype(np.int32), chosen.lengths), chosen.joined().astype(np.int64)

    @cached_property
    def _vectors(self) -> SparseMatrix:
        order, bounds = _grouped(self._labels, self._sizes[-1])
        return label_vectors(self._matrix, self._texts[order], bounds, LABEL_VECTOR_SIZE)

    def _leaves(self, seed: int) -> Arrays:
        if len(self._sizes) == 1:
            return (np.arange(self._sizes[0], dtype=np.int32),)
        return (cluster(self._vectors, self._sizes[-2].bit_length() - 1, seed),)

    def _nodes(self, leaves: NDArray[np.int32]) -> Arrays:
        """The `texts`, `children`, `bounds` and `firsts` that `solve` takes, for the root and then level by level."""
        sizes = self._sizes
        offsets, levels = np.cumsum([0, *sizes]), zip([1, *sizes], sizes, strict=False)
        firsts = [
            offset + np.arange(above) * size // above for offset, (above, size) in zip(offsets, levels, strict=False)
        ]
        firsts = np.concatenate([*firsts, offsets[-1:]])
        parents = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))  # The root is 0 here, and node j is j + 1.
        children = [offsets[-2] + np.argsort(leaves)[self._labels]]
        for _ in sizes[1:]:
            children.append(parents[children[-1]] - 1)
        nodes, texts = np.concatenate(children), np.tile(self._texts, len(sizes))
        order, bounds = _grouped(parents[nodes], len(firsts) - 1)
        return texts[order], nodes[order].astype(np.int32), bounds, firsts

    def train(self, settings: SolverSettings, seed: int) -> LabelTree:
        """No level depends on another's weights, so the other threads go on to those below while one has the root."""
        (leaves,) = self._journal.step(partial(self._leaves, seed))
        texts, children, bounds, firsts = self._nodes(leaves)
        solver = partial(solve, self._matrix, texts, children, **settings._asdict(), seed=seed)
        solved = [self._journal.step(partial(solver, bounds[part], firsts[part])) for part in _parts(bounds)]
        keys, scales, biases = map(np.concatenate, zip(*solved, strict=True))
        del solved
        keys.sort()
        starts = np.searchsorted(keys, np.arange(self._matrix.shape[1] + 1, dtype=np.uint64) << np.uint64(32))
        return LabelTree(np.array(self._sizes, np.int64), leaves, starts, keys.astype(np.uint32), scales, biases)
