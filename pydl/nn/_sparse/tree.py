"""Tree: the shape of a SoftmaxTree, and the ways to build one."""

from __future__ import annotations

import heapq
import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pydl._core.tensor.tensor import Tensor
from pydl._core.topology import UNNAMED, Topology
from pydl.errors import ArgumentError, DTypeError, ShapeError
from pydl.nn._sparse.tree_shape import clustered_tree


def _real_array(op: str, name: str, values: ArrayLike | Tensor) -> NDArray[Any]:
    try:
        array = np.asarray(values.numpy(force=True) if isinstance(values, Tensor) else values)
    except ValueError:
        raise ShapeError(f"{op}: the rows of `{name}` have unequal lengths.") from None
    if array.dtype.kind not in "iuf":
        raise DTypeError(f"{op}: `{name}` must be an array of numbers, not {type(values).__name__} of {array.dtype}.")
    if not np.isfinite(array).all():
        raise ArgumentError(f"{op}: `{name}` holds NaN or infinity.")
    return array


def _checked_counts(op: str, counts: ArrayLike | Tensor) -> NDArray[np.float64]:
    array = _real_array(op, "counts", counts).astype(np.float64)
    if array.ndim != 1 or len(array) == 0:
        raise ShapeError(f"{op}: `counts` must be a vector with at least one class, but it has shape {array.shape}.")
    if array.min() < 0:
        raise ArgumentError(f"{op}: class {array.argmin()} has a negative count, {array.min()}.")
    return array


def _node_id(value: Any) -> int:
    with suppress(TypeError):
        if UNNAMED < (number := operator.index(value)) < -UNNAMED:
            return number
    raise DTypeError(f"Tree.from_hierarchy: ids must be integers below 2**63 in size, not {value!r}.")


def _breadth_first(children: Mapping[int, list[int]], root: int) -> tuple[list[int], list[int]]:
    """The fan-out and id of each node below `root`, which must really be a tree."""
    ids = [root]
    for node in ids:
        ids.extend(children.get(node, ()))
    return [len(children.get(node, ())) for node in ids], ids


def _check_hierarchy(children: Mapping[int, list[int]], root: int) -> None:
    op = "Tree.from_hierarchy"
    if not children.get(root):
        raise ArgumentError(f"{op}: the root, {root}, has no children in the hierarchy.")
    parents: dict[int, int] = {}
    for parent, family in children.items():
        for child in family:
            if child in parents:
                raise ArgumentError(f"{op}: the child {child} is repeated, under {parents[child]} and under {parent}.")
            parents[child] = parent
    reachable = set(_breadth_first(children, root)[1]) if root not in parents else set()
    for node in children:
        ancestors = set()
        while node not in reachable and node not in ancestors and node in parents:
            ancestors.add(node)
            node = parents[node]
        if node in ancestors:
            raise ArgumentError(f"{op}: the hierarchy has a cycle through {node}.")
        if node not in reachable:
            raise ArgumentError(f"{op}: {node} is not below the root, {root}.")


class Tree:
    """An immutable tree whose leaves are classes. Build one with `from_counts`, `huffman` or `from_hierarchy`."""

    _topology: Topology
    _counts: NDArray[np.float64] | None  # Of each class, if the tree was built from them.

    def __init__(self) -> None:
        raise DTypeError("Build a Tree with Tree.from_counts, Tree.huffman or Tree.from_hierarchy.")

    @classmethod
    def _from_arrays(cls, fan_outs: ArrayLike, ids: ArrayLike, counts: NDArray[np.float64] | None = None) -> Tree:
        tree = cls.__new__(cls)
        tree._topology, tree._counts = Topology(fan_outs, ids), counts
        return tree

    @classmethod
    def from_counts(cls, counts: ArrayLike | Tensor, vectors: ArrayLike | Tensor | None = None) -> Tree:
        """A tree over the classes 0..n-1, shaped for speed and quality. Its shape may improve between versions.

        The root holds the most frequent classes and equal clusters of the rest. With `vectors` (n, features), the
        clusters are of classes whose vectors are close, which trains to a much better model; otherwise they are of
        classes with similar counts. The fan-outs are the same either way.
        """
        op = "Tree.from_counts"
        counts = _checked_counts(op, counts)
        if vectors is not None:
            vectors = _real_array(op, "vectors", vectors)
            if vectors.ndim != 2 or len(vectors) != len(counts) or vectors.size == 0:
                raise ShapeError(f"{op}: `vectors` has shape {vectors.shape}, but must be ({len(counts)}, features).")
        return cls._from_arrays(*clustered_tree(counts, vectors), counts)

    @classmethod
    def huffman(cls, counts: ArrayLike | Tensor, arity: int = 2) -> Tree:
        """The tree over the classes 0..n-1, with at most `arity` children a node, whose mean path is shortest."""
        counts = _checked_counts("Tree.huffman", counts)
        if not isinstance(arity, int | np.integer) or arity < 2:
            raise ArgumentError(f"Tree.huffman: `arity` must be a whole number of at least 2, not {arity!r}.")
        heap = sorted(zip(counts.tolist(), range(len(counts)), strict=True))
        children: dict[int, list[int]] = {}
        # The first merge takes just enough nodes for all later ones to be full.
        size = min((len(counts) - 2) % (arity - 1) + 2, len(counts))
        while len(heap) > 1 or not children:
            merged, node = [heapq.heappop(heap) for _ in range(size)], len(counts) + len(children)
            children[node] = [child for _, child in reversed(merged)]
            heapq.heappush(heap, (sum(count for count, _ in merged), node))
            size = arity
        fan_outs, ids = _breadth_first(children, heap[0][1])
        return cls._from_arrays(fan_outs, np.where(np.array(ids) < len(counts), ids, UNNAMED), counts)

    @classmethod
    def from_hierarchy(cls, hierarchy: Mapping[int, Iterable[int]], root: int) -> Tree:
        """The tree in which `hierarchy[parent]` lists the children. Ids are any integers; leaves are classes."""
        if not isinstance(hierarchy, Mapping) or not all(isinstance(family, Iterable) for family in hierarchy.values()):
            raise DTypeError("Tree.from_hierarchy: `hierarchy` must map each parent's id to a list of its children's.")
        children = {_node_id(parent): [_node_id(child) for child in family] for parent, family in hierarchy.items()}
        _check_hierarchy(children, _node_id(root))
        return cls._from_arrays(*_breadth_first(children, _node_id(root)))

    @property
    def classes(self) -> NDArray[np.int64]:
        """The leaves' ids, ascending."""
        return self._topology.classes

    @property
    def n_classes(self) -> int:
        """The number of leaves."""
        return len(self._topology.classes)

    @property
    def depth(self) -> int:
        """The number of choices on the longest path."""
        return self._topology.depth

    def _log_priors(self) -> NDArray[np.float64]:
        """log p(node | parent) for every node but the root, from the counts; zeros if there are none."""
        topology = self._topology
        mass = np.zeros(len(topology.ids))
        if self._counts is None or not self._counts.any():
            return mass[1:]
        # A class that was never seen is taken for half as likely as the rarest one that was.
        counts = self._counts / self._counts.max()
        mass[topology.leaves] = np.maximum(counts, max(counts[counts > 0].min() / 2, 1e-30))
        for node in np.flatnonzero(topology.fan_outs)[::-1].tolist():
            first = topology.first_children[node]
            mass[node] = mass[first : first + topology.fan_outs[node]].sum()
        return np.log(mass[1:] / mass[topology.parents[1:]])

    def __repr__(self) -> str:
        return f"Tree(n_classes={self.n_classes}, depth={self.depth}, root_fan_out={self._topology.fan_outs[0]})"
