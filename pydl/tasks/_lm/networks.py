"""The network that a run starts from: a new one, or a trained one with rows for new words."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import tensor
from pydl._core.topology import UNNAMED
from pydl.models import LanguageModel
from pydl.nn import LSTM, SoftmaxTree
from pydl.nn._sparse.tree import Tree
from pydl.tasks._lm.context_vectors import Matrix
from pydl.tasks._lm.settings import Settings

FIRST_SCALE = 0.1  # The spread of the word vectors' first values.
LONGEST_MEMORY = 100

Counts = NDArray[np.float64]
Arrays = dict[str, NDArray[Any]]


def _depths(tree: Tree) -> NDArray[np.int64]:
    depths = np.zeros(len(tree._topology.ids), np.int64)
    for _ in range(tree.depth):
        depths[1:] = depths[tree._topology.parents[1:]] + 1
    return depths


def _first_rows(tree: Tree, vectors: Matrix, width: int, seed: int) -> Matrix:
    """Rows whose sum along a class's path is its vector, turned at random into `width` dimensions.

    Each node's row is what the mean of its classes adds to its parent's.
    """
    size, topology, depths = max(width, vectors.shape[1]), tree._topology, _depths(tree)
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((size, size)))[0]
    turned = (vectors - vectors.mean(0)) @ rotation[: vectors.shape[1], :width].astype(np.float32)
    sums, classes = np.zeros((len(depths), width), np.float32), np.zeros((len(depths), 1), np.float32)
    sums[topology.leaves], classes[topology.leaves] = turned * (FIRST_SCALE / (turned.std() or 1)), 1
    for depth in range(tree.depth, 0, -1):
        level = np.flatnonzero(depths == depth)
        parents, firsts = np.unique(topology.parents[level], return_index=True)
        sums[parents], classes[parents] = np.add.reduceat(sums[level], firsts), np.add.reduceat(classes[level], firsts)
    sums /= classes
    rows: Matrix = sums[1:] - sums[topology.parents[1:]]
    return rows


def _start_with_long_memories(lstm: LSTM, seed: int) -> None:
    """Half of the cells forget over up to LONGEST_MEMORY steps (Tallec and Ollivier 2018).

    Gradients reach back only a few dozen steps, too few to teach a cell to hold a passage's subject.
    """
    random, hidden, count = np.random.default_rng(seed), lstm.hidden_size, lstm.hidden_size // 2
    for _, _, biases, _ in lstm.all_weights:
        keeping = tensor(np.log(random.uniform(1, LONGEST_MEMORY, count)))
        biases.detach()[:count], biases.detach()[hidden : hidden + count] = -keeping, keeping


def new_network(settings: Settings, counts: Counts, vectors: Matrix | None, seed: int) -> LanguageModel:
    """It starts near the unigram distribution. A tree needs the words' `vectors`, and starts from them."""
    model = settings.build(len(counts), None if vectors is None else Tree.from_counts(counts, vectors))
    if isinstance(model.rnn, LSTM):
        _start_with_long_memories(model.rnn, seed)
    output = model.output
    if isinstance(output, SoftmaxTree) and vectors is not None:
        output.weight.detach().copy_(tensor(_first_rows(output.tree, vectors, output.in_features, seed)))
    elif output.bias is not None:
        output.bias.detach().copy_(tensor(np.log(counts.clip(0.5) / counts.sum())))
    return model


def _grafted(tree: Tree, branch: Tree) -> tuple[Tree, NDArray[np.int64]]:
    """`branch` as the root's last child, with its classes after the tree's; and the new order of both trees' rows."""
    old, new = tree._topology, branch._topology
    order = np.argsort(np.concatenate([_depths(tree), _depths(branch) + 1]), kind="stable")
    fan_outs = np.concatenate([old.fan_outs, new.fan_outs])
    fan_outs[0] += 1
    ids = np.concatenate([old.ids, np.where(new.ids == UNNAMED, UNNAMED, new.ids + tree.n_classes)])
    return Tree._from_arrays(fan_outs[order], ids[order]), order[1:] - 1


def _with_branch(
    tree: Tree, weights: Arrays, unknown: int, counts: Counts, vectors: Matrix, seed: int
) -> tuple[Tree, Arrays]:
    """`counts` and `vectors` are the new words'. Their branch starts with the vector and the chance of `<unk>`."""
    rows, biases, branch = weights["output.weight"], weights["output.bias"], Tree.from_counts(counts, vectors)
    path = [int(tree._topology.leaves[unknown])]
    while parent := int(tree._topology.parents[path[-1]]):
        path.append(parent)
    top, below = rows[np.array(path) - 1].sum(0), _first_rows(branch, vectors, rows.shape[1], seed)
    prior = float(biases[path[-1] - 1])
    for node, parent in pairwise(path):
        first = tree._topology.first_children[parent] - 1
        prior += biases[node - 1] - np.logaddexp.reduce(biases[first : first + tree._topology.fan_outs[parent]])
    tree, order = _grafted(tree, branch)
    return tree, {
        "output.weight": np.vstack([rows, top, below])[order],
        "output.bias": np.hstack([biases, prior, branch._log_priors()])[order],
        "output.fan_outs": tree._topology.fan_outs,
        "output.node_ids": tree._topology.ids,
    }


def grown_network(
    old: LanguageModel, unknown: int, settings: Settings, counts: Counts, vectors: Matrix | None, seed: int
) -> LanguageModel:
    """`old` for a vocabulary that goes on after its own. The new words, once `<unk>` to it, start as that.

    Old words keep their odds against each other. A full softmax may become a tree, as its root.
    """
    weights = {name: each.numpy(force=True) for name, each in old.state_dict().items()}
    tree = old.output.tree if isinstance(old.output, SoftmaxTree) else None
    known = len(weights["output.bias"]) if tree is None else tree.n_classes
    as_before = np.append(np.arange(known), np.full(len(counts) - known, unknown))
    if "embedding.weight" in weights:
        weights["embedding.weight"] = weights["embedding.weight"][as_before]
    if settings.softmax == "full":
        weights |= {name: weights[name][as_before] for name in ("output.weight", "output.bias")}
        weights["output.bias"][known:] += np.log(counts[known:] / counts[known:].sum())
    elif vectors is not None:
        tree = tree or Tree._from_arrays([known, *[0] * known], [UNNAMED, *range(known)])
        tree, grown = _with_branch(tree, weights, unknown, counts[known:], vectors[known:], seed)
        weights |= grown
    model = settings.build(len(counts), tree)
    model.load_state_dict({name: tensor(weights[name]) for name in model.state_dict()})
    return model
