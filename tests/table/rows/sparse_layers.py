"""Conditional computation, Maxout and additive attention, all of which PyTorch lacks."""

from functools import partial

import numpy as np

import pydl
from reference import sparse_layers as twins
from reference.tree import class_log_probs
from table import Ids, Layer, Mask, Values

Ours = partial(Layer, in_torch=False)
# Each tree's hierarchy, then its fan-outs and ids in breadth-first order.
FOREST = [
    ({9: [0, 7], 7: [1, 2, 3]}, [2, 0, 3, 0, 0, 0], [9, 0, 7, 1, 2, 3]),
    ({9: [7, 8], 7: [3, 0], 8: [2, 1]}, [2, 2, 2, 0, 0, 0, 0], [9, 7, 8, 3, 0, 2, 1]),
]


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def zeros_for(x):
    return np.zeros((len(x), 1), int)


def block_sparse(sparse):
    return Ours(
        f"BlockSparse, sparse={sparse}",
        lambda nn: nn.BlockSparse(3, 5, 4, 2, sparse=sparse),
        lambda w, *inputs: twins.block_sparse(w["weight"], w["bias"], 3, *inputs),
        *("n l 5", Ids("n l", "3"), Ids("n m", "4"), "n m"),
    )


def block_mixture(nn):
    class Gater(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 6), nn.Linear(4, 5)

        def forward(self, x):
            return nn.LazyKBest(2)(self.first(x)), nn.LazyKBest(3)(self.second(x))

    return nn.BlockMixture([nn.BlockSparse(*sizes) for sizes in [(1, 4, 6, 3), (6, 3, 5, 2), (5, 2, 1, 7)]], Gater())


def block_mixture_twin(w, x):
    def expert(position, *arguments):
        return twins.block_sparse(w[f"experts.{position}.weight"], w[f"experts.{position}.bias"], *arguments)

    first_scales, first = twins.lazy_k_best(linear(w, "gater.first", x), 2)
    second_scales, second = twins.lazy_k_best(linear(w, "gater.second", x), 3)
    hidden = np.tanh(expert(0, 1, x[:, None], zeros_for(x), first, first_scales))
    hidden = np.tanh(expert(1, 6, hidden, first, second, second_scales))
    return expert(2, 5, hidden, second, zeros_for(x))[:, 0]


def window_sparse(block_size, in_blocks):
    def twin(w, *inputs):
        return twins.window_sparse(twins.matrix_of(w["weight"], in_blocks), w["bias"].ravel(), *inputs, 5)

    build = lambda nn: nn.WindowSparse(11, 14, 5, block_size=block_size)  # noqa: E731
    return Ours(f"WindowSparse, block_size={block_size}", build, twin, "n 4", Ids("n", "8"), Ids("n", "10"))


def window_mixture(nn):
    gater = nn.Sequential(nn.Linear(4, 5), nn.Softmax(1), nn.WindowGate(3, 13, noise_std=0))
    return nn.WindowMixture(nn.WindowSparse(8, 13, 3, block_size=4), gater)


def window_mixture_twin(w, x, in_start):
    scales, start = twins.window_gate(twins.softmax(linear(w, "gater.0", x)), 3, 13, 1.5)
    matrix = twins.matrix_of(w["expert.weight"], 2)
    return scales * twins.window_sparse(matrix, w["expert.bias"].ravel(), x, in_start, start, 3), start


def forest(lower_bound):
    def build(nn):
        trees = [pydl.Tree.from_hierarchy(hierarchy, 9) for hierarchy, _, _ in FOREST]
        return nn.SoftmaxForest(3, trees, lower_bound=lower_bound)

    def twin(w, x, target):
        each = [
            class_log_probs(np.array(fan_outs), np.array(ids), x, w[f"experts.{k}.weight"], w[f"experts.{k}.bias"])
            for k, (_, fan_outs, ids) in enumerate(FOREST)
        ]
        gate = twins.softmax(linear(w, "gater", x))
        mixture = np.log(np.einsum("nk,knc->nc", gate, np.exp(each)))
        chosen = (np.einsum("nk,knc->nc", gate, each) if lower_bound else mixture)[np.arange(len(x)), target]
        return chosen, -chosen.mean(), mixture

    def call(layer, x, target):
        return layer(x, target), layer.loss(x, target), layer.log_prob(x)

    return Ours(f"SoftmaxForest, lower_bound={lower_bound}", build, twin, "n 3", Ids("n", "4"), call=call)


def several_queries(w, queries, key):
    ignored = np.zeros(key.shape[:2], bool)
    results = [twins.additive_attention(w, query, key, key, ignored) for query in queries.swapaxes(0, 1)]
    return [np.stack(parts, 1) for parts in zip(*results, strict=True)]


def noisy_relu(layer, x):
    layer.threshold.copy_(pydl.tensor([-0.5, 0, 0.75]))
    return layer(x)


ROWS = [
    block_sparse(True),
    block_sparse(False),
    Ours("BlockMixture", block_mixture, block_mixture_twin, "n 4"),
    *(window_sparse(block_size, in_blocks) for block_size, in_blocks in [(1, 11), (3, 4), (32, 1)]),
    Ours("WindowMixture", window_mixture, window_mixture_twin, "n 4", Ids("n", "5")),
    Ours(
        "WindowGate",
        lambda nn: nn.WindowGate(4, 15, std=1.5).eval(),
        lambda w, p: twins.window_gate(p, 4, 15, 1.5),
        Values("n 3", 0, 0.6),
    ),
    Ours(
        "WindowGate2",
        lambda nn: nn.WindowGate2(8, 18).eval(),
        lambda w, p: twins.window_gate2(p, 8, 18),
        Values("n 9", 0, 0.25),
    ),
    Ours(
        "NoisyReLU",
        lambda nn: nn.NoisyReLU(3, noise_std=0),
        lambda w, x: np.maximum(x - [-0.5, 0, 0.75], 0),
        "... 3",
        call=noisy_relu,
    ),
    Ours("LazyKBest", lambda nn: nn.LazyKBest(3), lambda w, x: twins.lazy_k_best(x, 3), "... k+2"),
    Ours("Balance", lambda nn: nn.Balance(4), lambda w, p: twins.balance(p), Values("n+1 4", 0.1, 1)),
    forest(False),
    forest(True),
    Ours(
        "Maxout",
        lambda nn: nn.Maxout(5, 2, 3),
        lambda w, x: np.max([x @ w["weight"][p : p + 2].T + w["bias"][p : p + 2] for p in (0, 2, 4)], 0),
        "... 5",
    ),
    Ours(
        "AdditiveAttention",
        lambda nn: nn.AdditiveAttention(2, 3, 4),
        twins.additive_attention,
        *("n 2", "n s 3", "n s v", Mask("n s")),
        call=lambda layer, *inputs: layer(*inputs[:3], key_padding_mask=inputs[3]),
    ),
    Ours(
        "AdditiveAttention with several queries",
        lambda nn: nn.AdditiveAttention(2, 3, 4),
        several_queries,
        *("n l 2", "n s 3"),
        call=lambda layer, queries, key: layer(queries, key, projected_key=layer.key_proj(key)),
    ),
]
