"""Layers give the CPU's results: with randomness, with state, and at sizes that span several warps and blocks."""

import copy

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl._core.cuda import convolution
from pydl._core.ops.sampling import sample_columns
from pydl.nn import functional as F
from reference.tree import sampled_distribution
from support.checks import assert_close
from support.devices import assert_same_on_both, shaken, with_input
from support.trees import Tied, assert_drawn_from


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"peephole": True, "layer_norm": True, "recurrent_dropout": 0.3}),
        (nn.LSTM, {"peephole": True, "bias": False}),
        (nn.GRU, {"layer_norm": True, "recurrent_dropout": 0.3}),
        (nn.GRU, {}),
        (nn.RNN, {"layer_norm": True, "nonlinearity": "relu"}),
        (nn.RNN, {"recurrent_dropout": 0.3}),
    ],
)
@pytest.mark.parametrize("lengths", [None, [2, 0, 4], [0, 0, 0]])
def test_recurrent_layers(kind, options, lengths):
    layer = shaken(kind(5, 70, 2, dropout=0.2, bidirectional=True, **options))
    assert_same_on_both(layer, with_input(4, 3, 5, call=lambda module, x: module(x, lengths=lengths)), 3e-4)


CASES = {
    "LSTMCell": (lambda: nn.LSTMCell(3, 300), (2, 3)),
    "Softmax": (lambda: nn.Softmax(1), (3, 700)),
    "LogSoftmax": (lambda: nn.LogSoftmax(0), (300, 2)),
    "Dropout": (lambda: nn.Dropout(0.4), (30, 40)),
    "LayerNorm": (lambda: nn.LayerNorm(300), (3, 300)),
    "RMSNorm": (lambda: nn.RMSNorm(70), (2, 3, 70)),
    "GroupNorm": (lambda: nn.GroupNorm(2, 6), (2, 6, 50)),
    "GroupNorm without positions": (lambda: nn.GroupNorm(2, 6), (4, 6)),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(3), (300, 3)),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(3), (4, 3, 9, 9)),
    "BatchNorm2d in evaluation": (lambda: nn.BatchNorm2d(3).eval(), (4, 3, 9, 9)),
    "Conv2d": (lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), 2, (1, 2), groups=2), (5, 4, 9, 8)),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(4, 3, 3, 2, 1, 1), (5, 4, 6, 5)),
    "Conv1d of no examples": (lambda: nn.Conv1d(4, 3, 3), (0, 4, 6)),
    "MaxPool2d": (lambda: nn.MaxPool2d(3, 2, 1, return_indices=True), (3, 4, 11, 12)),
    "TransformerEncoderLayer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.2), (40, 2, 8)),
}


@pytest.mark.parametrize("name", CASES)
def test_other_layers(name, monkeypatch):
    monkeypatch.setattr(convolution, "ENTRIES_AT_ONCE", 3000)
    build, shape = CASES[name]
    assert_same_on_both(shaken(build()), with_input(*shape))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2, "scale_grad_by_freq": True}, {"max_norm": 6.0}])
@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
def test_embeddings(mode, options, sparse):
    def run(module, device):
        return [module(pydl.randint(9, (n, 7), device=device)) for n in (50, 0, 1)]

    if mode is None:
        assert_same_on_both(nn.Embedding(12, 40, sparse=sparse, **options), run)
    else:
        assert_same_on_both(nn.EmbeddingBag(12, 40, mode=mode, sparse=sparse, **options), run)


def test_a_sparse_gradient_shows_no_padding():
    table = nn.Embedding(9, 2, padding_idx=0, sparse=True, device="cuda")
    table(pydl.tensor([7, 0, 3, 7], device="cuda")).sum().backward()
    assert (table.weight.grad.indices().tolist(), table.weight.grad.values().tolist()) == ([[3, 7]], [[1, 1], [2, 2]])


TREES = {
    "by counts": lambda: pydl.Tree.from_counts(1 / np.arange(1, 3001)),
    "binary": lambda: pydl.Tree.huffman(np.arange(1, 20) ** 2),
    "flat": lambda: pydl.Tree.from_hierarchy({-1: list(range(5))}, root=-1),
    "wide": lambda: pydl.Tree.from_hierarchy({0: [1, 2, 3], 2: list(range(10, 1300)), 10: [5, 4]}, root=0),
}


@pytest.mark.parametrize("options", [{}, {"sparse": False, "bias": False}, {"max_norm": 0.5}])
@pytest.mark.parametrize("name", TREES)
def test_softmax_tree_losses(name, options):
    tree = TREES[name]()
    targets = [*np.random.default_rng(0).choice(tree.classes, 4), -100, tree.classes[0], tree.classes[0]]

    def call(module, x):
        target = pydl.tensor(targets, device=x.device)
        candidates = pydl.stack([target, target.flip(0), target], 1)
        return module(x, target), module.loss(x[1:], target[:-1]), module(x[None], candidates[None])

    assert_same_on_both(shaken(nn.SoftmaxTree(9, tree, **options)), with_input(7, 9, call=call))


@pytest.mark.parametrize("name", TREES)
def test_softmax_tree_distributions(name):
    def call(module, x):
        best = module.topk(x, 4)
        seen = best[1][:, :3].masked_fill(pydl.eye(3, device=x.device) > 0, -100)
        unseen = *module.topk(x, 4, exclude=seen), *module.topk(x[None], 2, exclude=seen[0])
        drawn = module.sample(x), module.sample(x, 0), module.sample(x, 0.5, top_k=3, top_p=0.9, exclude=seen)
        column = sample_columns(x, 2, top_p=0.8, exclude=pydl.tensor([-100, 2], device=x.device))
        return module.log_prob(x), *best, *unseen, *drawn, column

    assert_same_on_both(shaken(nn.SoftmaxTree(9, TREES[name]())), with_input(3, 9, call=call))


@pytest.mark.parametrize("options", [{"temperature": 0.5}, {"top_p": 0.8}, {}], ids=str)
def test_softmax_tree_samples_follow_the_distribution(options):
    layer, x = shaken(nn.SoftmaxTree(2, pydl.Tree.huffman([5, 4, 3, 2, 1], 3))), pydl.randn(1, 2)
    chances = sampled_distribution(layer.log_prob(x)[0].detach().double().numpy(), **options, exclude=[1])
    drawn = layer.cuda().sample(x.cuda().expand(400, 2), **options, exclude=pydl.tensor([1], device="cuda"))
    assert_drawn_from(drawn.cpu().numpy(), chances)


@pytest.mark.parametrize("options", [{}, {"sparse": False}, {"max_norm": 0.5}])
@pytest.mark.parametrize("name", TREES)
def test_a_tied_embedding(name, options):
    tree = TREES[name]()
    ids = [*np.random.default_rng(0).choice(tree.classes, 4), -100, tree.classes[0], tree.classes[0]]

    def call(module, x):
        tokens = pydl.tensor(ids, device=x.device)
        return module.embedding(tokens[None]) * x, module(tokens, tokens.flip(0))

    assert_same_on_both(shaken(Tied(40, tree, **options)), with_input(7, 40, call=call))


def test_a_tree_on_the_gpu_adopts_a_saved_one():
    saved, layer = (nn.SoftmaxTree(3, pydl.Tree.huffman(counts)) for counts in ([1, 2, 4, 8], [8, 4, 2, 1]))
    layer.cuda().load_state_dict(copy.deepcopy(saved).cuda().state_dict())
    assert all(each.is_cuda for each in layer.state_dict().values())
    x = pydl.randn(2, 3)
    assert_close(layer.log_prob(x.cuda()), saved.log_prob(x))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "maximize": True}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
        ("Adadelta", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
    ],
)
def test_optimizers_and_clipping(name, options):
    def run(model, device):
        model[1].weight.data = model[1].weight.T.contiguous().T
        optimizer, norms = getattr(pydl.optim, name)(model.parameters(), lr=0.1, **options), []
        for _ in range(3):
            optimizer.zero_grad()
            ids = pydl.randint(20, (9,), device=device)
            F.cross_entropy(model(ids), ids % 5).backward()
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5))
            optimizer.step()
        return norms

    assert_same_on_both(nn.Sequential(nn.Embedding(20, 70, sparse=True), nn.Linear(70, 5)).double(), run, 1e-9)
