"""`pydl.quantize`. Each int8 layer is compared with the float32 layer that it was made from."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl._nested import leaves
from pydl.errors import ArgumentError, DTypeError, IndexRangeError, MissingMemberError, ShapeError, UnsupportedError
from pydl.nn._int8.weight import Int8Weight
from pydl.nn.utils.rnn import pack_padded_sequence
from reference import int8 as twin


def error_of(found, wanted):
    assert found.shape == wanted.shape
    return float((found - wanted).norm() / wanted.norm())


def assert_alike(layer, *args, most=0.03, **kwargs):
    small = pydl.quantize(layer)
    assert type(small).__name__ == f"Int8{type(layer).__name__}"
    with pydl.no_grad():
        pairs = zip(leaves(small(*args, **kwargs)), leaves(layer.eval()(*args, **kwargs)), strict=True)
    assert 0 < max(error_of(*pair) for pair in pairs if pair[0] is not None and pair[0].is_floating_point()) < most


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.output = nn.Embedding(50, 24), nn.LayerNorm(24), nn.Linear(24, 50)
        self.output.weight = self.embedding.weight

    def forward(self, ids):
        return self.output(self.norm(self.embedding(ids)))


@pytest.mark.parametrize("kind", [nn.Linear, nn.Embedding])
@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_each_weight_is_within_half_a_step(rng, kind, size):
    layer = kind(45, 5000) if kind is nn.Linear else kind(5000, 45)
    weights = (size * (rng.normal(size=(5000, 45)) * rng.random(45) + rng.normal(size=45))).astype(np.float32)
    weights[:, 3], weights[7, 9] = size, 300 * size
    weights[2] = 0
    layer.weight.detach().copy_(pydl.from_numpy(weights))
    weight = pydl.quantize(layer).weight
    stored = [each.numpy() for each in weight.buffers()]
    allowed = 0.5001 * np.outer(stored[1], stored[2]) + 1e-6 * (size + np.abs(weights))
    assert (np.abs(twin.matrix(*stored) - weights) <= allowed).all()
    assert (np.abs(twin.steps_of(*stored)).max(1) == 127 * weights.any(1)).all()
    assert not weight.dequantize()[2].any()


@pytest.mark.parametrize("shape", [(70,), (1, 70), (2, 9, 70)])
@pytest.mark.parametrize("bias", [False, True])
def test_linear(isa, shape, bias):
    assert_alike(nn.Linear(70, 50, bias), pydl.randn(shape))


def test_an_outlier_in_the_input_spoils_only_its_block(isa):
    layer, x = nn.Linear(1024, 64, bias=False).requires_grad_(False), pydl.randn(8, 1024)
    small, outlier = pydl.quantize(layer), 1000 * pydl.eye(1024)[500]
    assert error_of(small(x + outlier) - small(outlier), layer(x)) < 0.25  # One step for the row would give 1.


def test_a_large_input_that_meets_a_steady_column_loses_nothing(isa):
    layer, x = nn.Linear(64, 200, bias=False).requires_grad_(False), pydl.randn(8, 64)
    layer.weight[:, 5], x[:, 5] = 0.1 + layer.weight[:, 5] / 300, 300
    assert error_of(pydl.quantize(layer)(x).log_softmax(1), layer(x).log_softmax(1)) < 0.005


def test_the_columns_of_the_largest_weights_are_exact(isa):
    layer, x = nn.Linear(512, 64, bias=False).requires_grad_(False), pydl.randn(8, 512)
    layer.weight[3, 7], layer.weight[9, 400] = 2, -2
    small, outliers = pydl.quantize(layer), 3000 * pydl.eye(512)[[7, 400]].sum(0)
    assert error_of(small(x + outliers) - layer(outliers), layer(x)) < 0.02
    small.weight.exact_columns[1] = 512
    with pytest.raises(IndexRangeError, match="`exact_columns` has 512"):
        small(x)


def test_embedding():
    layer, ids = nn.Embedding(30, 21, padding_idx=4), pydl.randint(0, 30, (3, 40))
    assert_alike(layer, ids, most=0.01)
    assert not pydl.quantize(layer)(pydl.tensor(4)).any()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(("count", "padding_idx"), [(30, None), (30, 3), (30, 39), (5000, None)])
def test_embedding_bag(mode, count, padding_idx):
    layer, ids = nn.EmbeddingBag(40, 20, mode=mode, padding_idx=padding_idx), pydl.randint(0, 9, (count,))
    assert_alike(layer, ids, pydl.tensor([0, 4, 4, 20]), pydl.rand(count) if mode == "sum" else None, most=0.02)
    assert_alike(layer, ids.view(10, -1), most=0.02)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {}),
        (nn.LSTM, {"peephole": True, "bias": False}),
        (nn.LSTM, {"layer_norm": True, "peephole": True}),
        (nn.GRU, {}),
        (nn.GRU, {"layer_norm": True}),
        (nn.RNN, {"nonlinearity": "relu"}),
        (nn.RNN, {"layer_norm": True, "batch_first": True}),
    ],
)
def test_recurrent_layers(threads, kind, options):
    layer = kind(20, 35, 2, bidirectional=True, dropout=0.5, **options)
    most = 0.08 if "layer_norm" in options else 0.02  # Such a layer magnifies any error at each step.
    x, lengths, h = pydl.randn(4, 4, 20), [2, 4, 1, 3], pydl.randn(4, 4, 35)
    state = (h, h.flip(0)) if kind is nn.LSTM else h
    assert_alike(layer, x, most=most)
    assert_alike(layer, x[0], most=most)
    assert_alike(layer, x, state, lengths=[2, 4, 0, 3], most=most)
    assert_alike(layer, pack_padded_sequence(x, lengths, enforce_sorted=False), state, most=most)


@pytest.mark.parametrize(("steps", "batch"), [(40, 7), (3, 130)])
def test_a_long_input_gives_what_each_sequence_does_alone(threads, steps, batch):
    layer, x = pydl.quantize(nn.GRU(20, 24, bidirectional=True)), pydl.randn(steps, batch, 20)
    lengths = pydl.randint(1, steps + 1, (batch,)).tolist()
    output, h = layer(x, lengths=lengths)
    for column, length in enumerate(lengths):
        alone, last = layer(x[:length, column])
        assert alone.equal(output[:length, column])
        assert last.equal(h[:, column])
    assert [each.numel() for each in layer(x[:0])] == [0, h.numel()]


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_cells(kind, batch):
    layer, x, h = kind(20, 30), pydl.randn(*batch, 20), pydl.randn(*batch, 30)
    assert_alike(layer, x)
    assert_alike(layer, x, (h, -h) if kind is nn.LSTMCell else h)


def test_attention():
    layer, (q, k, v) = nn.MultiheadAttention(24, 2), pydl.randn(3, 5, 2, 24)
    for inputs in ((q, q, q), (q, k, k), (q, k, v)):
        assert_alike(layer, *inputs)


def test_a_softmax_tree_and_its_embedding(isa, threads, rng):
    output = nn.SoftmaxTree(40, pydl.Tree.from_counts(rng.integers(1, 50, 700))).requires_grad_(False)
    model = nn.ModuleDict({"embedding": nn.TreeEmbedding(output), "output": output})
    small, x, targets = pydl.quantize(model), pydl.randn(300, 40), pydl.randint(0, 700, (300, 3))
    assert small.embedding.output is small.output
    targets[0, 0] = -100
    assert 0 < error_of(small.embedding(targets), model.embedding(targets)) < 0.01
    whole = small.output.log_prob(x)
    assert 0 < (whole - output.log_prob(x)).abs().max() < 0.1
    assert small.output(x, targets).allclose(whole.gather(1, targets.clamp(min=0)) * (targets >= 0), atol=1e-5)
    log_probs, classes = small.output.topk(x, 5)
    assert log_probs.allclose(whole.topk(5).values, atol=1e-5)
    assert whole.gather(1, classes).allclose(log_probs, atol=1e-5)
    assert small.output.sample(x, 0).equal(classes[:, 0])
    assert small.output.sample(x, top_p=1e-6).equal(classes[:, 0])


def test_the_copy_shares_nothing_with_the_model_and_keeps_its_ties():
    model, ids = Tied(), pydl.arange(50)
    model(ids).sum().backward()
    before, small = copy.deepcopy(model.state_dict()), pydl.quantize(model)
    assert small.embedding.weight is small.output.weight
    assert (model.training, small.training, small.norm.weight.grad) == (True, False, None)
    assert error_of(small(ids), model(ids).detach()) < 0.03
    for each in small.state_dict().values():
        each.zero_()
    assert all(each.equal(before[name]) and each.requires_grad for name, each in model.named_parameters())


def test_what_stays_float32():
    class Own(nn.Linear):
        pass

    kept = [Own(32, 32), nn.Linear(32, 1), nn.Embedding(32, 32, max_norm=1), nn.utils.weight_norm(nn.Linear(32, 32))]
    kept[3].weight = kept[3].weight.detach()
    small = pydl.quantize(nn.Sequential(*kept, nn.Sequential(nn.Linear(32, 32)), nn.Linear(32, 32)), skip=["4"])
    assert [name for name, each in small.named_modules() if isinstance(each, Int8Weight)] == ["5.weight"]
    assert pydl.quantize(small)[5].weight.codes.equal(small[5].weight.codes)


@pytest.mark.parametrize("assign", [False, True])
def test_saving_and_copying(tmp_path, assign):
    small, other, ids = pydl.quantize(Tied()), pydl.quantize(Tied()), pydl.arange(50)
    pydl.save(small.state_dict(), tmp_path / "small")
    other.load_state_dict(pydl.load(tmp_path / "small", mmap=assign), assign=assign)
    for each in (other, copy.deepcopy(small), pickle.loads(pickle.dumps(small))):
        assert each(ids).equal(small(ids))


def test_threads_may_share_a_model(set_threads):
    set_threads(2)
    small, inputs = pydl.quantize(nn.LSTM(64, 200)), list(pydl.randn(12, 5, 8, 64))
    with ThreadPoolExecutor(4) as pool:
        assert all(found.equal(small(x)[0]) for x, (found, _) in zip(inputs, pool.map(small, inputs), strict=True))


def changed(layer, name, value):
    setattr(layer.weight, name, value)
    return layer


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, x: m.output.train()(x), UnsupportedError, "cannot be trained"),
        (lambda m, x: m.output(x.requires_grad_()), UnsupportedError, "needs a gradient"),
        (lambda m, x: m.requires_grad_().output(x), UnsupportedError, "`bias` needs a gradient"),
        (lambda m, x: m.double(), UnsupportedError, "only on the CPU and in float32"),
        (lambda m, x: m.output(x.double()), DTypeError, "needs pydl.float32"),
        (lambda m, x: m.output(x.T), ShapeError, r"must be \(..., 24\)"),
        (lambda m, x: m.output(None), DTypeError, "must be a Tensor"),
        (lambda m, x: m(pydl.tensor([50])), IndexRangeError, "id 50"),
        (lambda m, x: m(pydl.tensor([-1])), IndexRangeError, "id -1"),
        (lambda m, x: m.output.weight.T, MissingMemberError, "dequantize"),
        (lambda m, x: changed(m.output, "scales", pydl.ones(99))(x), ShapeError, "`codes` has shape"),
        (lambda m, x: changed(m.output, "column_scales", pydl.ones(2))(x), ShapeError, "`column_scales` has shape"),
        (lambda m, x: changed(m.output, "codes", x)(x), DTypeError, "needs pydl.uint8"),
        (lambda m, x: pydl.quantize(nn.GRU(24, 32))(x, x), ShapeError, "`h_0` has shape"),
        (lambda m, x: pydl.quantize(nn.GRUCell(24, 32))(x, x), ShapeError, "`hx` must be"),
        (lambda m, x: pydl.quantize(x), DTypeError, "must be a Module"),
        (lambda m, x: pydl.quantize(Tied().double()), DTypeError, r"Call float\(\)"),
        (lambda m, x: pydl.quantize(m, skip="norm"), ArgumentError, "list of names"),
        (lambda m, x: pydl.quantize(m, skip=["head"]), MissingMemberError, "no `head`"),
        (lambda m, x: pydl.quantize(nn.Embedding.from_pretrained(x.repeat(9, 1).log())), ArgumentError, "has a NaN"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(pydl.quantize(Tied()), pydl.randn(3, 24))
