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
PAIRS_AT_ONCE = 1 << 19  # Of a text and a node. Ctrl-C is heard between such parts of a level.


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


def _grouped(keys: Rows, members: Rows, groups: int) -> tuple[Rows, Rows]:
    """The order that sorts by key and then by member, and where each key starts in it."""
    order = np.lexsort((members, keys))
    return order, np.searchsorted(keys[order], np.arange(groups + 1))


def _parts(bounds: Rows) -> Iterator[slice]:
    """Runs of nodes with about PAIRS_AT_ONCE examples, as slices of their bounds."""
    cuts = np.searchsorted(bounds[:-1], np.arange(PAIRS_AT_ONCE, bounds[-1], PAIRS_AT_ONCE)).tolist()
    return (slice(start, stop + 1) for start, stop in pairwise(sorted({0, *cuts, len(bounds) - 1})))


class TreeTrainer:
    """Trains trees on the texts `rows` of `matrix`. `targets` has the labels of all its texts."""

    def __init__(self, matrix: SparseMatrix, targets: Ragged, rows: Rows, labels: int, journal: Journal) -> None:
        chosen = targets.only(rows)
        self._matrix, self._sizes, self._journal = matrix, level_sizes(labels), journal
        self._texts, self._labels = np.repeat(rows, chosen.lengths), chosen.joined().astype(np.int64)

    @cached_property
    def _vectors(self) -> SparseMatrix:
        order, bounds = _grouped(self._labels, self._texts, self._sizes[-1])
        return label_vectors(self._matrix, self._texts[order].astype(np.int32), bounds, LABEL_VECTOR_SIZE)

    def _leaves(self, seed: int) -> Arrays:
        if len(self._sizes) == 1:
            return (np.arange(self._sizes[0], dtype=np.int32),)
        return (cluster(self._vectors, self._sizes[-2].bit_length() - 1, seed),)

    def train(self, settings: SolverSettings, seed: int) -> LabelTree:
        (leaves,), sizes = self._journal.step(partial(self._leaves, seed)), [1, *self._sizes]
        nodes, solved = np.argsort(leaves)[self._labels], list[Arrays]()
        solver = partial(solve, self._matrix, **settings._asdict(), seed=seed)
        for level in reversed(range(1, len(sizes))):
            above, offset = sizes[level - 1], sum(sizes[1:level])
            firsts = np.arange(above + 1) * sizes[level] // above
            parents = np.searchsorted(firsts, nodes, "right") - 1
            order, bounds = _grouped(parents, self._texts, above)
            examples = self._texts[order].astype(np.int32), (offset + nodes[order]).astype(np.int32)
            steps = [partial(solver, *examples, bounds[part], offset + firsts[part]) for part in _parts(bounds)]
            solved[:0], nodes = map(self._journal.step, steps), parents
        keys, scales, biases = map(np.concatenate, zip(*solved, strict=True))
        del solved
        keys.sort()
        starts = np.searchsorted(keys, np.arange(self._matrix.shape[1] + 1, dtype=np.uint64) << np.uint64(32))
        return LabelTree(np.array(self._sizes, np.int64), leaves, starts, keys.astype(np.uint32), scales, biases)
