"""The softmax tree. The graph scores every node with one product, and the tree's shape is in tables, not in nodes."""

from typing import Any

import numpy as np

from pydl._core.ops import tree as ops
from pydl._core.topology import UNNAMED, Topology
from pydl.onnx._dispatch import rule
from pydl.onnx._graph import INT64, Value, cast, constant, emit, filled, reduce, require, take, transpose, unsqueeze
from pydl.onnx._rules.dense import by_group, limit_norms
from pydl.onnx._rules.reductions import leading
from pydl.onnx._sizes import as_size, extreme, shaped
from pydl.onnx._trace import current


def _table(tree: Topology, name: str, array: Any) -> Value:
    """The same value each time, so that several results share one pass over the tree."""
    table: Value = current().made.setdefault((tree, name), constant(array, INT64))
    return table


def _node_log_probs(tree: Topology, x: Value, weight: Value, bias: Value | None) -> Value:
    """(nodes, N): log p(node | x), which is 0 for the root."""
    inner, siblings = np.unique(tree.parents[1:], return_inverse=True)
    groups, sizes = _table(tree, "groups", siblings), [len(inner), x.shape[0]]
    logits = emit("Gemm", weight, x, *([] if bias is None else [unsqueeze(bias, 1)]), transB=1)
    shifted = logits - take(by_group(logits, groups, filled(sizes, -np.inf, x.dtype), "max"), groups)
    totals = by_group(emit("Exp", shifted), groups, filled(sizes, 0, x.dtype), "add")
    sums = emit("Pad", shifted - take(emit("Log", totals), groups), [1, 0, 0, 0])
    # Each round doubles the length of the path that a node has summed.
    ancestors = np.maximum(tree.parents, 0)
    for doubling in range((tree.depth - 1).bit_length()):
        sums, ancestors = sums + take(sums, _table(tree, f"ancestors {doubling}", ancestors)), ancestors[ancestors]
    return sums


@rule(ops.log_prob, prepare=limit_norms)
def _log_prob(out: Any, tree: Topology, x: Value, weight: Value, bias: Value | None, max_norm: Any) -> Value:
    leaves = take(_node_log_probs(tree, x, weight, bias), _table(tree, "leaves", tree.leaves))
    return shaped(transpose(leaves, [1, 0]), (x.shape[0], len(tree.classes)))


@rule(ops.target_log_prob, prepare=limit_norms)
def _target_log_prob(
    out: Any, tree: Topology, x: Value, target: Value, weight: Value, bias: Any, ignored: int, max_norm: Any, *rest: Any
) -> Value:
    named = np.flatnonzero(tree.ids != UNNAMED)
    ids, nodes = np.append(ignored, tree.ids[named]), np.append(0, named)  # An ignored target gets the root.
    matches = cast(unsqueeze(cast(target, INT64), 1).equals(_table(tree, f"ids {ignored}", ids)), np.int32)
    misses = cast(reduce("Max", matches, [1]).equals(0), INT64)
    require(reduce("Sum", misses, []).equals(0), "every target to be in the tree")
    found = take(_table(tree, "nodes", nodes), emit("ArgMax", matches, dtype=INT64, axis=1, keepdims=0))
    picked = emit("GatherElements", _node_log_probs(tree, x, weight, bias), unsqueeze(found, 0))
    return shaped(emit("Squeeze", picked, [0]), x.shape[:1])


@rule(ops.topk, prepare=limit_norms)
def _topk(out: Any, tree: Topology, x: Value, k: Any, weight: Value, bias: Value | None, max_norm: Any) -> list[Value]:
    count = extreme(min, as_size(k), len(tree.classes))
    log_probs, columns = leading(_log_prob(out, tree, x, weight, bias, None), count, 1)
    classes = take(_table(tree, "classes", tree.classes), columns)
    return [shaped(each, (x.shape[0], count)) for each in (log_probs, classes)]
