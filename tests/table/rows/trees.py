"""The softmax tree, which PyTorch lacks."""

import numpy as np

import pydl
from reference.tree import class_log_probs, path_sums
from table import Ids, Layer

HIERARCHY = {9: [0, 7, 8], 7: [1, 2], 8: [3, 4, 5]}
FAN_OUTS, IDS = np.array([3, 0, 2, 3, 0, 0, 0, 0, 0]), np.array([9, 0, 7, 8, 1, 2, 3, 4, 5])


def twin(weights, x, target):
    every = class_log_probs(FAN_OUTS, IDS, x, weights["weight"], weights["bias"])
    chosen = every[np.arange(len(x)), target]
    return chosen, -chosen.mean()


def candidates_twin(weights, x, candidates):
    every = class_log_probs(FAN_OUTS, IDS, x.reshape(-1, 4), weights["weight"], weights["bias"])
    return np.take_along_axis(every.reshape(*x.shape[:-1], 6), candidates, -1)


def tied(nn):
    output = nn.SoftmaxTree(4, pydl.Tree.from_hierarchy(HIERARCHY, 9), bias=False)
    return nn.ModuleDict({"embedding": nn.TreeEmbedding(output), "output": output})


ROWS = [
    Layer(
        "SoftmaxTree",
        lambda nn: nn.SoftmaxTree(4, pydl.Tree.from_hierarchy(HIERARCHY, 9)),
        twin,
        "n 4",
        Ids("n", "6"),
        call=lambda layer, x, target: (layer(x, target), layer.loss(x, target)),
        in_torch=False,
    ),
    Layer(
        "SoftmaxTree with candidates",
        lambda nn: nn.SoftmaxTree(4, pydl.Tree.from_hierarchy(HIERARCHY, 9)),
        candidates_twin,
        "... 4",
        Ids("... m", "6"),
        in_torch=False,
    ),
    Layer(
        "TreeEmbedding",
        tied,
        lambda weights, ids: path_sums(FAN_OUTS, IDS, ids, weights["output.weight"]),
        Ids("... n", "6"),
        call=lambda layers, ids: layers["embedding"](ids),
        in_torch=False,
    ),
]
