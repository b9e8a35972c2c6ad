"""The softmax tree. The graph scores every node with one product, and the tree's shape is in tables, not in nodes."""

from math import prod
from typing import Any

import numpy as np

from pydl._core.ops import tree as ops
from pydl._core.topology import UNNAMED, Topology
from pydl.onnx._dispatch import rule
from pydl.onnx._graph import INT64, Value, cast, choose, constant, emit, filled, reduce, require
from pydl.onnx._rules.dense import by_group, limit_norms
from pydl.onnx._rules.indexing import scattered
from pydl.onnx._rules.reductions import leading
from pydl.onnx._sizes import as_size, expanded, extreme, shaped
from pydl.onnx._trace import current

_SPARSEST_TABLE = 8  # Entries for each id. Ids that lie further apart are compared one by one.


def _table(tree: Topology, name: str, array: Any) -> Value:
    """The same value each time, so that several results share one pass over the tree."""
    table: Value = current().made.setdefault((tree, name), constant(array, INT64))
    return table


def _matrix(x: Value, columns: int = 1) -> Value:
    """With the last `columns` axes, which may be none, as its columns."""
    sizes = prod(x.shape[: x.ndim - columns]), prod(x.shape[x.ndim - columns :])
    return x if (x.ndim, columns) == (2, 1) else shaped(x.reshape(sizes), sizes)


def _looked_up(tree: Topology, noun: str, wanted: Value, ids: Any, results: Any, ignored: int, default: int) -> Value:
    """For each of `wanted`, the entry of `results` that goes with it among `ids`, or `default` if it is `ignored`."""
    wanted, low, span = cast(wanted, INT64), int(ids.min()), int(ids.max()) - int(ids.min()) + 1
    if span <= _SPARSEST_TABLE * len(ids):
        table = np.full(span + 1, -1)
        table[ids - low] = results
        is_outside = (wanted < low) | (wanted > low + span - 1)
        found = _table(tree, f"{noun} table", table).take(choose(is_outside, span, wanted - low))
    else:
        matches = cast(wanted.unsqueeze(-1).equals(_table(tree, f"{noun} ids", ids)), np.int32)
        slots = emit("ArgMax", matches, dtype=INT64, axis=-1, keepdims=0)
        is_known = _table(tree, f"{noun} ids", ids).take(slots).equals(wanted)
        found = choose(is_known, _table(tree, f"{noun} results", results).take(slots), -1)
    found = choose(wanted.equals(ignored), default, found)
    require(reduce("Sum", cast(found < 0, INT64), []).equals(0), f"every {noun} to be in the tree")
    return found


def _nodes(tree: Topology, noun: str, wanted: Value, ignored: int) -> Value:
    """An ignored id gets the root."""
    named = np.flatnonzero(tree.ids != UNNAMED)
    return _looked_up(tree, noun, wanted, tree.ids[named], named, ignored, 0)


def _node_log_probs(tree: Topology, x: Value, weight: Value, bias: Value | None) -> Value:
    """(nodes, N): log p(node | x), which is 0 for the root."""
    x = _matrix(x)
    inner, siblings = np.unique(tree.parents[1:], return_inverse=True)
    groups, sizes = _table(tree, "groups", siblings), [len(inner), x.shape[0]]
    logits = emit("Gemm", weight, x, *([] if bias is None else [bias.unsqueeze(1)]), transB=1)
    shifted = logits - by_group(logits, groups, filled(sizes, -np.inf, x.dtype), "max").take(groups)
    totals = by_group(emit("Exp", shifted), groups, filled(sizes, 0, x.dtype), "add")
    sums = emit("Pad", shifted - emit("Log", totals).take(groups), [1, 0, 0, 0])
    # Each round doubles the length of the path that a node has summed.
    ancestors = np.maximum(tree.parents, 0)
    for doubling in range((tree.depth - 1).bit_length()):
        sums, ancestors = sums + sums.take(_table(tree, f"ancestors {doubling}", ancestors)), ancestors[ancestors]
    return sums


def _class_log_probs(tree: Topology, x: Value, weight: Value, bias: Value | None) -> Value:
    """(N, classes)."""
    return _node_log_probs(tree, x, weight, bias).take(_table(tree, "leaves", tree.leaves)).transpose([1, 0])


def _in_shape(value: Value, *sizes: Any) -> Value:
    return shaped(value.reshape(sizes), sizes)


@rule(ops.log_prob, prepare=limit_norms)
def _log_prob(out: Any, tree: Topology, x: Value, weight: Value, bias: Value | None, max_norm: Any) -> Value:
    return _in_shape(_class_log_probs(tree, x, weight, bias), *x.shape[:-1], len(tree.classes))


@rule(ops.target_log_prob, prepare=limit_norms)
def _target_log_prob(
    out: Any, tree: Topology, x: Value, target: Value, weight: Value, bias: Any, ignored: int, max_norm: Any, *rest: Any
) -> Value:
    nodes = _nodes(tree, "target", _matrix(target, target.ndim + 1 - x.ndim), ignored)
    picked = emit("GatherElements", _node_log_probs(tree, x, weight, bias), nodes.transpose([1, 0]))
    return _in_shape(picked.transpose([1, 0]), *target.shape)


@rule(ops.tree_embedding, prepare=limit_norms)
def _tree_embedding(
    out: Any, tree: Topology, input: Value, weight: Value, ignored: int, max_norm: Any, sparse: bool
) -> Value:
    nodes, parents = _nodes(tree, "id", input, ignored), _table(tree, "ancestors 0", np.maximum(tree.parents, 0))
    total = None
    for _ in range(tree.depth):
        rows = choose(nodes.unsqueeze(-1) > 0, weight.take(nodes - 1), 0)
        total, nodes = rows if total is None else total + rows, parents.take(nodes)
    assert total is not None
    return shaped(total, (*input.shape, weight.shape[1]))


@rule(ops.topk, prepare=limit_norms)
def _topk(
    out: Any, tree: Topology, x: Value, k: Any, weight: Value, bias: Any, max_norm: Any, exclude: Any, ignored: int
) -> list[Value]:
    width, rows = len(tree.classes), prod(x.shape[:-1])
    count, log_probs = extreme(min, as_size(k), width), _class_log_probs(tree, x, weight, bias)
    if exclude is not None:
        exclude = expanded(_matrix(exclude), (rows, exclude.shape[-1]))
        columns = _looked_up(tree, "excluded class", exclude, tree.classes, np.arange(width), ignored, width)
        marks = scattered(filled([rows, width + 1], 0, INT64), 1, columns, columns * 0 + 1, "add")
        marks = emit("Slice", marks, [0], [width], [1])
        log_probs = choose(marks > 0, -np.inf, log_probs)
    log_probs, columns = leading(log_probs, count, 1)
    classes = _table(tree, "classes", tree.classes).take(columns)
    if exclude is not None:
        classes = choose(emit("GatherElements", marks, columns, axis=1) > 0, ignored, classes)
    return [_in_shape(each, *x.shape[:-1], count) for each in (log_probs, classes)]
