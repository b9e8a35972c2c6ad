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


class Tied(nn.Module):
    """The loss of a bigram model whose embedding is tied to its tree."""

    def __init__(self, width, tree, **options):
        super().__init__()
        output = nn.SoftmaxTree(width, tree, **options)
        self.embedding, self.output = nn.TreeEmbedding(output), output

    def forward(self, ids, targets):
        return self.output.loss(self.embedding(ids).tanh(), targets)
