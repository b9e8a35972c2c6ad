"""Trees of every kind of shape."""

import numpy as np

from pydl import Tree, nn

HIERARCHY = {
    29: [30, 1, 2],
    1: [3, 4, 5],
    2: [6, 7, 8],
    3: [9, 10, 11],
    4: [12, 13, 14],
    5: [15, 16, 17],
    6: [18, 19, 20],
    7: [21, 22, 23],
    8: [24, 25, 26, 27, 28],
}


def zipf(classes):
    return 1e6 / np.arange(1, classes + 1)


TREES = {
    "one class": lambda: Tree.from_counts([5]),
    "flat": lambda: Tree.from_counts(zipf(37)),
    "clustered": lambda: Tree.from_counts(zipf(1500)),
    "huffman": lambda: Tree.huffman(zipf(50)),
    "hierarchy": lambda: Tree.from_hierarchy(HIERARCHY, 29),
    "chain": lambda: Tree.from_hierarchy({-7: [2**40], 2**40: [0], 0: [5, -3]}, -7),
    "wide inner node": lambda: Tree.from_hierarchy({-1: [-2, 5000], -2: range(4200)}, -1),
}


def shape_of(layer):
    """The fan-outs and ids that the twins take."""
    state = layer.state_dict()
    return state["fan_outs"].numpy(), state["node_ids"].numpy()


def assert_drawn_from(columns, chances):
    """A chi-square test that fails once in a million, on runs of the ranked classes that expect 20 draws or so each."""
    counts, order = np.bincount(columns, minlength=len(chances)), np.argsort(-chances)
    assert not counts[chances < 1e-12].any()
    expected = len(columns) * chances[order]
    cells = np.unique(np.minimum(expected.cumsum() - expected, len(columns) - 20) // 20, return_inverse=True)[1]
    seen, expected = np.bincount(cells, counts[order]), np.bincount(cells, expected)
    seen, expected = np.append(seen[:-2], seen[-2:].sum()), np.append(expected[:-2], expected[-2:].sum())
    statistic, degrees = ((seen - expected) ** 2 / expected).sum(), max(len(seen) - 1, 1)
    assert statistic < degrees * (1 - 2 / (9 * degrees) + 4.75 * np.sqrt(2 / (9 * degrees))) ** 3  # Wilson-Hilferty.


class Tied(nn.Module):
    """The loss of a bigram model whose embedding is tied to its tree."""

    def __init__(self, width, tree, **options):
        super().__init__()
        output = nn.SoftmaxTree(width, tree, **options)
        self.embedding, self.output = nn.TreeEmbedding(output), output

    def forward(self, ids, targets):
        return self.output.loss(self.embedding(ids).tanh(), targets)
