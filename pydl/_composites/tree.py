"""The softmax tree. Node i > 0 owns row i - 1 of the weights, and siblings are consecutive."""

from typing import Any

import numpy as np

from pydl._core.ops.creation import as_tensor
from pydl._core.ops.gemm import linear
from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl._core.topology import Topology

Indices = np.ndarray[Any, Any]


def _steps(tree: Topology, nodes: Indices) -> tuple[Indices, Indices]:
    """Each node below the root on the paths to `nodes`, and which of those paths it is on."""
    paths, steps = np.arange(len(nodes)), [np.empty((2, 0), np.int64)]
    while nodes.any():
        paths, nodes = paths[nodes > 0], nodes[nodes > 0]
        steps.append(np.stack([nodes, paths]))
        nodes = tree.parents[nodes]
    found = np.concatenate(steps, 1)
    return found[0], found[1]


def _starts(sizes: Indices) -> Indices:
    starts: Indices = np.cumsum(sizes) - sizes
    return starts


def target_log_prob(tree: Topology, targets: Indices, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For the nodes `targets` (rows, candidates), flattened. The visits to one parent share a product."""

    def index(values: Indices) -> Tensor:
        return as_tensor(values, device=x.device)

    nodes, paths = _steps(tree, targets.ravel())
    if not len(nodes):
        return x.new_zeros(targets.size)
    order = np.argsort(tree.parents[nodes], kind="stable")
    nodes, paths = nodes[order], paths[order]
    parents, visits = np.unique(tree.parents[nodes], return_counts=True)
    fan_outs, firsts = tree.fan_outs[parents], tree.first_children[parents]
    rows = index(np.arange(fan_outs.sum()) + np.repeat(firsts - 1 - _starts(fan_outs), fan_outs))
    inputs = x.reshape(len(targets), x.size(-1))[index(paths // targets.shape[1])].split(visits.tolist())
    weights = weight[rows].split(fan_outs.tolist())
    biases = [None] * len(parents) if bias is None else bias[rows].split(fan_outs.tolist())
    log_probs = cat([linear(*each).log_softmax(1).flatten() for each in zip(inputs, weights, biases, strict=True)])
    chosen = _starts(np.repeat(fan_outs, visits)) + nodes - np.repeat(firsts, visits)
    return x.new_zeros(targets.size).index_add(0, index(paths), log_probs[index(chosen)])


def log_prob(tree: Topology, logits: Tensor) -> Tensor:
    """From a logit for each node but the root to a log-probability for each class."""
    families = [
        as_tensor(tree.first_children[tree.fan_outs == size, None] - 1 + np.arange(size), device=logits.device)
        for size in np.unique(tree.fan_outs[tree.fan_outs > 0])
    ]
    among_siblings = cat([logits[..., rows].log_softmax(-1).flatten(-2) for rows in families], -1)
    places = cat([rows.flatten() for rows in families]).argsort()
    nodes, paths = (as_tensor(each, device=logits.device) for each in _steps(tree, tree.leaves))
    totals = logits.new_zeros(*logits.shape[:-1], len(tree.leaves))
    return totals.index_add(-1, paths, among_siblings[..., places[nodes - 1]])
