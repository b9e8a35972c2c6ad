import itertools

import numpy as np
import pytest

import pydl
from pydl import Tree, nn
from support.checks import assert_close
from support.trees import HIERARCHY, shape_of, zipf


def arrays_of(tree):
    return shape_of(nn.SoftmaxTree(1, tree))


def paths_of(tree):
    """For each class in order, its ancestors from its parent up."""
    fan_outs, ids = arrays_of(tree)
    parents, paths = np.repeat(np.arange(len(ids)), fan_outs), [[]]
    for parent in parents:
        paths.append([parent, *paths[parent]])
    return [paths[node] for node in sorted(np.flatnonzero(fan_outs == 0), key=ids.__getitem__)]


@pytest.mark.parametrize(
    ("classes", "depth"), [(1, 1), (800, 1), (801, 2), (10_720, 2), (10_721, 3), (33_278, 3), (100_000, 3), (10**6, 4)]
)
def test_from_counts_holds_each_class_once_under_narrow_nodes(classes, depth):
    tree = Tree.from_counts(zipf(classes))
    fan_outs, _ = arrays_of(tree)
    assert (tree.n_classes, tree.depth) == (classes, depth)
    assert (tree.classes == np.arange(classes)).all()
    assert fan_outs[0] <= 800
    assert fan_outs[1:].max() <= 32


def test_the_most_frequent_classes_are_at_the_root(rng):
    counts = rng.permutation(zipf(5000))
    at_root = [len(path) == 1 for path in paths_of(Tree.from_counts(counts))]
    assert (np.flatnonzero(at_root) == np.flatnonzero(counts >= zipf(5000)[479])).all()


@pytest.mark.parametrize("classes", [900, 12_000])
def test_vectors_keep_the_fan_outs_and_make_siblings_alike(rng, classes):
    counts, groups = zipf(classes), rng.integers(0, 4, classes)
    vectors = rng.standard_normal((4, 8))[groups] + 0.05 * rng.standard_normal((classes, 8))
    plain, clustered = Tree.from_counts(counts), Tree.from_counts(counts, vectors=vectors)
    assert_close(arrays_of(clustered)[0], arrays_of(plain)[0])

    def purity(tree):
        parents = np.array([path[0] for path in paths_of(tree)])
        return np.mean(
            [np.bincount(groups[parents == node]).max() / (parents == node).sum() for node in set(parents) - {0}]
        )

    assert purity(plain) < 0.6
    assert purity(clustered) > 0.9


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_degenerate_vectors(scale):
    assert Tree.from_counts(np.zeros(900), np.full((900, 2), scale)).n_classes == 900


@pytest.mark.parametrize("arity", [2, 3, 4, 9])
@pytest.mark.parametrize("counts", [[3, 1], [1, 1, 1, 1, 1], [20, 1, 0, 7, 3, 12]])
def test_huffman_has_the_shortest_mean_path(counts, arity):
    tree = Tree.huffman(counts, arity)
    # Kraft's inequality says which lists of depths a tree can have.
    possible = (
        depths
        for depths in itertools.combinations_with_replacement(range(1, len(counts)), len(counts))
        if sum(arity ** (9 - depth) for depth in depths) <= arity**9
    )
    assert np.dot(counts, list(map(len, paths_of(tree)))) == min(np.dot(sorted(counts)[::-1], d) for d in possible)
    assert arrays_of(tree)[0].max() <= arity


def test_a_hierarchy_keeps_its_ids():
    tree = Tree.from_hierarchy(HIERARCHY, root=29)
    assert (tree.classes.tolist(), tree.depth) == ([*range(9, 29), 30], 3)


def test_a_very_deep_hierarchy():
    tree = Tree.from_hierarchy({node: [node + 1, 10**6 + node] for node in range(1, 20_001)}, root=1)
    layer = nn.SoftmaxTree(2, tree)
    log_prob = layer(pydl.zeros(1, 2), pydl.tensor([20_001]))
    assert log_prob.item() == pytest.approx(-20_000 * np.log(2))
    assert layer.topk(pydl.zeros(1, 2), 2)[1].tolist() == [[10**6 + 1, 10**6 + 2]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Tree.from_hierarchy({0: [1], 1: [2], 2: [0]}, 0), "cycle"),
        (lambda: Tree.from_hierarchy({0: [0]}, 0), "cycle"),
        (lambda: Tree.from_hierarchy({0: [1], 2: [3], 3: [2]}, 0), "cycle"),
        (lambda: Tree.from_hierarchy({0: [1, 1]}, 0), "child 1 is repeated"),
        (lambda: Tree.from_hierarchy({0: [1, 2], 1: [3], 2: [3]}, 0), "child 3 is repeated, under 1 and under 2"),
        (lambda: Tree.from_hierarchy({0: [1], 5: [6]}, 0), "5 is not below the root"),
        (lambda: Tree.from_hierarchy({0: [1]}, 9), "no children"),
        (lambda: Tree.from_hierarchy({0: ["a"]}, 0), "integers"),
        (lambda: Tree.from_hierarchy({0: 1}, 0), "list of its children"),
        (lambda: Tree.from_counts([]), "at least one class"),
        (lambda: Tree.huffman([]), "at least one class"),
        (lambda: Tree.from_counts([1, -2]), "class 1 has a negative count"),
        (lambda: Tree.from_counts([1, np.nan]), "NaN"),
        (lambda: Tree.from_counts({"a": 1}), "array of numbers"),
        (lambda: Tree.from_counts([1, 2], vectors=np.ones((3, 2))), r"must be \(2, features\)"),
        (lambda: Tree.huffman([1, 2], arity=1), "at least 2"),
        (lambda: Tree.huffman([1, 2], arity=2.5), "whole number"),
        (lambda: Tree.from_hierarchy({0: np.ones((2, 2), int)}, 0), "must be integers"),
        (Tree, "from_counts"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(pydl.PydlError, match=message):
        build()
