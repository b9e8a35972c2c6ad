"""Training label trees: their shape, which texts each node learns from, and their weights in order of feature."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.clustering import cluster, label_vectors
from pydl._core.linear.matrix import SparseMatrix
from pydl._core.linear.solver import solve
from pydl.tasks._text.linear.steps import PAIRS_AT_ONCE, Arrays, SavedSteps, Step
from pydl.tasks._text.texts import Ragged, Rows

MOST_LABELS_IN_ONE_NODE = 128
LEAF_SIZE, FAN_OUT_BITS = 128, 5
LABEL_VECTOR_SIZE = 256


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


class Start(NamedTuple):
    """What each label's leaf starts from: a row of the texts' matrix, or -1 for none, and a bias."""

    rows: NDArray[np.int32]
    biases: NDArray[np.float32]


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


def _parts(bounds: Rows, processes: int) -> Iterator[tuple[int, int]]:
    """Runs of nodes with at most about PAIRS_AT_ONCE examples, and enough of them to share among several processes."""
    size = min(PAIRS_AT_ONCE, 1 + int(bounds[-1]) // (4 * processes - 3))
    cuts = np.searchsorted(bounds[:-1], np.arange(size, bounds[-1], size)).tolist()
    return pairwise(sorted({0, *cuts, len(bounds) - 1}))


def by_term(keys: NDArray[np.uint64], terms: int) -> tuple[Rows, NDArray[np.uint32]]:
    """A tree's `bounds` and `weights`, from term << 32 | weight in any order. The keys are sorted in place."""
    keys.sort()
    return np.searchsorted(keys, np.arange(terms + 1, dtype=np.uint64) << np.uint64(32)), keys.astype(np.uint32)


def _clustered(texts: NDArray[np.int32], bounds: Rows, depth: int, seeds: list[int], matrix: SparseMatrix) -> Arrays:
    vectors = label_vectors(matrix, texts, bounds, LABEL_VECTOR_SIZE)
    return tuple(cluster(vectors, depth, seed) for seed in seeds)


def _solved(nodes: Arrays, settings: SolverSettings, seed: int, matrix: SparseMatrix) -> Arrays:
    return solve(matrix, *nodes, **settings._asdict(), seed=seed)


class TreeTrainer:
    """The steps to trees on the texts `rows` of `matrix`. `targets` has the labels of all its texts."""

    def __init__(self, name: str, matrix: SparseMatrix, targets: Ragged, rows: Rows, labels: int) -> None:
        chosen = targets.only(rows)
        self.name, self._matrix, self.sizes = name, matrix, level_sizes(labels)
        self._texts, self._labels = np.repeat(rows.astype(np.int32), chosen.lengths), chosen.joined().astype(np.int64)

    def clustering(self, seeds: list[int]) -> list[Step]:
        """The step that gives the leaves for each seed, unless there is only one node."""
        if len(self.sizes) == 1:
            return []
        order, bounds = _grouped(self._labels, self.sizes[-1])
        compute = partial(_clustered, self._texts[order], bounds, self.sizes[-2].bit_length() - 1, seeds)
        return [Step(self.name, len(order), compute, self._matrix)]

    def _nodes(self, leaves: NDArray[np.int32]) -> Arrays:
        """The `texts`, `children`, `bounds` and `firsts` that `solve` takes, for the root and then level by level."""
        sizes = self.sizes
        offsets, levels = np.cumsum([0, *sizes]), zip([1, *sizes], sizes, strict=False)
        starts = [
            offset + np.arange(above) * size // above for offset, (above, size) in zip(offsets, levels, strict=False)
        ]
        firsts = np.concatenate([*starts, offsets[-1:]])
        parents = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))  # The root is 0 here, and node j is j + 1.
        children = [offsets[-2] + np.argsort(leaves)[self._labels]]
        for _ in sizes[1:]:
            children.append(parents[children[-1]] - 1)
        nodes, texts = np.concatenate(children), np.tile(self._texts, len(sizes))
        order, bounds = _grouped(parents[nodes], len(firsts) - 1)
        return texts[order], nodes[order].astype(np.int32), bounds, firsts

    def solving(
        self, leaves: NDArray[np.int32], start: Start | None, settings: SolverSettings, seed: int, processes: int
    ) -> list[Step]:
        """No level depends on another's weights, so the other threads go on to those below while one has the root."""
        (texts, children, bounds, firsts), steps = self._nodes(leaves), []
        inner = sum(self.sizes[:-1]), 0
        starts = [
            np.pad(each[leaves], inner, constant_values=none) for each, none in zip(start or (), (-1, 0), strict=False)
        ]
        for first, stop in _parts(bounds, processes):
            pairs, ends = slice(bounds[first], bounds[stop]), slice(first, stop + 1)
            nodes = texts[pairs], children[pairs], bounds[ends] - bounds[first], firsts[ends]
            arrays = *nodes, *(each[firsts[first] : firsts[stop]] for each in starts)
            name = f"{self.name}, seed {seed}, nodes {first} to {stop}"
            steps.append(Step(name, len(nodes[0]), partial(_solved, arrays, settings, seed), self._matrix))
        return steps

    def tree(self, leaves: NDArray[np.int32], solved: Iterable[Arrays]) -> LabelTree:
        keys, scales, biases = map(np.concatenate, zip(*solved, strict=True))
        return LabelTree(np.array(self.sizes, np.int64), leaves, *by_term(keys, self._matrix.shape[1]), scales, biases)


def forests(
    trainers: list[TreeTrainer], settings: SolverSettings, seeds: list[int], starts: list[Start], steps: SavedSteps
) -> list[list[LabelTree]]:
    """A tree for each trainer and seed. All their steps are handed out together. The trees take `starts` in turn."""
    clustered = steps.results([step for trainer in trainers for step in trainer.clustering(seeds)])
    in_order = (np.arange(trainers[0].sizes[-1], dtype=np.int32),) * len(seeds)
    plans = [
        (trainer, leaves, trainer.solving(leaves, start, settings, seed, steps.processes))
        for trainer in trainers
        for leaves, seed, start in zip(clustered.get(trainer.name, in_order), seeds, cycle(starts or [None]))
    ]
    solved = steps.results([step for *_, parts in plans for step in parts])
    trees = [trainer.tree(leaves, (solved.pop(step.name) for step in parts)) for trainer, leaves, parts in plans]
    return [trees[start : start + len(seeds)] for start in range(0, len(trees), len(seeds))]
