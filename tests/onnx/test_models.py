"""Whole models in ONNX Runtime, at other sizes than those that were traced."""

import functools
import math

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.nn import functional as F
from pydl.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from support.graphs import Wrapped, assert_exports, assert_same, results_of, session_for
from support.trees import Tied

pytestmark = pytest.mark.onnx

BATCH, TEXT, STEPS = {0: "batch"}, {0: "batch", 1: "steps"}, {0: "steps", 1: "batch"}
CELLS = {
    "lstm": nn.LSTM,
    "peephole": lambda *sizes, **options: nn.LSTM(*sizes, peephole=True, **options),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
}


def ops_in(graph):
    return [node.op_type for node in graph.node]


def test_convolutional_network():
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect"), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2), nn.Dropout2d(), nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), nn.GELU()),
        *(nn.Upsample(scale_factor=1.5), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d((2, 3)), nn.Flatten(), nn.Linear(36, 5)),
    )
    model(pydl.randn(8, 3, 9, 9) * 2 + 1)
    cases = [(pydl.randn(n, 3, height, width),) for n, height, width in ((1, 8, 8), (3, 13, 21), (2, 30, 6))]
    assert "BatchNormalization" in ops_in(assert_exports(model, [{0: "batch", 2: "height", 3: "width"}], *cases))


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("layers", "both", "batch_first", "bias"), [(1, False, False, False), (2, True, True, True)])
def test_recurrent_layer(cell, layers, both, batch_first, bias):
    layer = CELLS[cell](3, 5, layers, bidirectional=both, batch_first=batch_first, bias=bias)
    is_pair, axes = isinstance(layer, nn.LSTM), TEXT if batch_first else STEPS

    def case(steps, lengths):
        x = pydl.randn(steps, len(lengths), 3)
        state = [pydl.randn(layers * (1 + both), len(lengths), 5) for _ in range(1 + is_pair)]
        return x.transpose(0, 1) if batch_first else x, tuple(state) if is_pair else state[0], pydl.tensor(lengths)

    cases = [case(4, [4, 4]), case(6, [2, 0, 6, 1, 5]), case(1, [1]), case(3, [0, 0]), case(9, [3])]
    model = Wrapped(lambda rnn, x, state, lengths: (rnn(x, state, lengths=lengths), rnn(x, lengths=lengths)), layer)
    assert_exports(model, [axes, [{1: "batch"}] * 2 if is_pair else {1: "batch"}, BATCH], *cases)
    graph = assert_exports(layer, [axes], *[each[:1] for each in cases])
    assert ops_in(graph).count(type(layer).__name__) == layers


@pytest.mark.parametrize("batch_first", [False, True])
def test_packed_sequences(batch_first):
    def run(rnn, x, lengths):
        output, (h, _) = rnn(pack_padded_sequence(x, lengths.cpu(), batch_first, enforce_sorted=False))
        longest = pad_packed_sequence(output, batch_first, total_length=x.size(int(batch_first)))[0]
        return *pad_packed_sequence(output, batch_first, -1.0), longest, pydl.cat([h[-2], h[-1]], 1)

    def case(steps, lengths):
        return pydl.randn(steps, len(lengths), 3).transpose(0, int(batch_first)), pydl.tensor(lengths)

    model = Wrapped(run, nn.LSTM(3, 4, bidirectional=True))
    assert_exports(model, [TEXT if batch_first else STEPS, BATCH], case(3, [3, 2]), case(7, [2, 0, 5, 5]), case(1, [1]))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rnn, self.output = nn.Embedding(9, 4, 0), nn.LSTM(4, 6, 2, dropout=0.5), nn.Linear(6, 3)
        self.activation = pydl.tanh

    def forward(self, tokens):
        h = pydl.zeros(2, tokens.size(1), 6).to(tokens.device)
        out, _ = self.rnn(self.embedding(tokens), (h, h.new_zeros(h.shape)))
        self.last_seen = out
        every = self.output(out.view(-1, out.size(2))).view(tokens.size(0), -1, 3)
        return {"every": every, "last": self.activation(out[-1]), "mean": out.sum(0) / tokens.shape[0] ** 0.5}


def test_sizes_stay_free_in_ordinary_code():
    graph = assert_exports(Tagger(), [STEPS], *[(pydl.randint(9, shape),) for shape in ((2, 2), (7, 3), (1, 1))])
    shapes = [[size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim] for each in graph.output]
    assert shapes == [["steps", "batch", 3], ["batch", 6], ["batch", 6]]


class Decoder(nn.Module):
    """Attention by hand, as in small GPTs."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(9, 8), nn.Embedding(12, 8), nn.LayerNorm(8)
        self.project = nn.Linear(8, 24)
        self.register_buffer("mask", pydl.ones(12, 12).tril().view(1, 1, 12, 12))

    def forward(self, tokens):
        batch, steps = tokens.size()
        assert steps <= 12, f"{steps} steps are too many"
        x = self.norm(self.words(tokens) + self.places(pydl.arange(0, steps, device=tokens.device)))
        q, k, v = (each.view(batch, steps, 2, 4).transpose(1, 2) for each in self.project(x).split(8, dim=2))
        scores = (q @ k.transpose(-2, -1)) * (1 / math.sqrt(k.size(-1)))
        mixed = scores.masked_fill(self.mask[:, :, :steps, :steps] == 0, -math.inf).softmax(-1) @ v
        x += mixed.transpose(1, 2).contiguous().view(batch, steps, 8)
        return F.linear(x[:, [-1], :], self.words.weight), F.scaled_dot_product_attention(q, k, v, is_causal=True)


def test_a_check_of_a_size_becomes_one_in_the_graph():
    model, cases = Decoder(), [(pydl.randint(9, shape),) for shape in ((2, 5), (3, 12), (1, 1))]
    assert_exports(model, [TEXT], *cases)

    def limited(x):
        if x.size(1) > 4:
            raise ValueError("too long")
        return x + 1

    session = session_for(pydl.onnx.export(Wrapped(limited), pydl.ones(1, 2), dynamic_shapes=[TEXT]))
    assert results_of(session, pydl.ones(1, 4))[0].tolist() == [[2] * 4]
    with pytest.raises(Exception, match="requires not steps > 4"):
        results_of(session, pydl.ones(1, 5))


def test_transformer():
    def run(model, source, target, padding):
        mask = model.generate_square_subsequent_mask(target.size(1))
        return model(source, target, tgt_mask=mask, src_key_padding_mask=padding, memory_key_padding_mask=padding)

    def case(batch, sources, targets):
        return pydl.randn(batch, sources, 8), pydl.randn(batch, targets, 8), pydl.rand(batch, sources) < 0.5

    model = Wrapped(run, nn.Transformer(8, 2, 1, 1, 16, batch_first=True))
    assert_exports(model, [TEXT, {0: "batch", 1: "targets"}, TEXT], case(2, 3, 3), case(3, 6, 2), case(4, 1, 1))


def test_attention_with_a_mask_for_each_head():
    model = Wrapped(
        lambda layer, x, mask: layer(x, x, x, attn_mask=mask), nn.MultiheadAttention(4, 2, add_bias_kv=True)
    )
    cases = [(pydl.randn(steps, n, 4), pydl.randn(2 * n, steps, steps)) for steps, n in ((3, 1), (4, 2), (1, 3))]
    assert_exports(model, [STEPS, ["heads", "steps", "steps"]], *cases)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags(mode):
    cases = [([1, 2, 3], [0, 1]), ([4, 0, 0, 2, 2, 1], [0, 0, 1, 3, 6, 6]), ([], [0, 0])]
    cases = [tuple(pydl.tensor(each, dtype=pydl.int64) for each in case) for case in cases]
    for options in ({"padding_idx": 0, "max_norm": 1.0}, {"include_last_offset": True}):
        assert_exports(nn.EmbeddingBag(5, 3, mode=mode, **options), [{0: "ids"}, BATCH], *cases)


TREES = {
    "counts": lambda: pydl.Tree.from_counts(np.arange(300) + 1),
    "huffman": lambda: pydl.Tree.huffman(1.7 ** np.arange(40)),
    "flat": lambda: pydl.Tree.from_hierarchy({9: [3, 1, 2]}, 9),
    "own ids": lambda: pydl.Tree.from_hierarchy({29: [30, 1, 2], 1: [-3, 400, 5], 5: [7]}, 29),
}


def tree_results(layer, x, target):
    return layer(x, target), layer.loss(x, target), layer.log_prob(x), layer.topk(x, 4), layer.sample(x, temperature=0)


@pytest.mark.parametrize("shape", TREES)
@pytest.mark.parametrize("options", [{}, {"bias": False, "max_norm": 0.3}], ids=["plain", "limited"])
def test_softmax_tree(shape, options, rng):
    tree = TREES[shape]()
    ids = [*tree.classes, *([1, 5, 29] if shape == "own ids" else [])]
    cases = [(pydl.randn(n, 6) * scale, pydl.tensor(rng.choice(ids, n))) for n, scale in ((2, 1), (30, 40), (1, 1))]
    cases[1][1][3] = -100
    model = Wrapped(tree_results, nn.SoftmaxTree(6, tree, **options))
    assert_exports(model, [BATCH, BATCH], *cases)


def tied_results(model, ids, candidates):
    x, layer = model.embedding(ids), model.output
    best = layer.topk(x, 3, exclude=candidates), layer.topk(x, 2, exclude=candidates[0, 0])
    return x, layer(x, candidates), layer(x, ids), layer.log_prob(x), *best, layer.sample(x, 0, exclude=ids[..., None])


@pytest.mark.parametrize("shape", TREES)
@pytest.mark.parametrize("options", [{}, {"max_norm": 0.3}], ids=["plain", "limited"])
def test_a_tied_embedding_with_candidates_and_exclusions(shape, options, rng):
    tree = TREES[shape]()
    ids = [*tree.classes, -100]
    cases = [
        (pydl.tensor(rng.choice(ids, sizes[:2])), pydl.tensor(rng.choice(ids, sizes)))
        for sizes in ((2, 3, 4), (5, 2, 7), (1, 1, 1))
    ]
    model = Tied(6, tree, **options)
    nn.init.normal_(model.output.bias)
    axes = {0: "steps", 1: "batch"}
    assert_exports(Wrapped(tied_results, model), [axes, {**axes, 2: "candidates"}], *cases)


def test_tied_weights_are_stored_once():
    model, ids = Tied(64, pydl.Tree.from_counts(range(1, 2000))), pydl.tensor([1, 2])
    size = pydl.onnx.export(model, (ids, ids)).model_proto.ByteSize()
    assert 1 < size / (4 * model.output.weight.numel()) < 1.5


def test_weights_can_be_quantised(tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model, x = nn.TransformerEncoderLayer(64, 2, 256).eval(), pydl.randn(5, 2, 64)
    pydl.onnx.export(model, x, tmp_path / "float.onnx")
    # Signed weights overflow ONNX Runtime's sums on some processors.
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx", weight_type=QuantType.QUInt8)
    assert (tmp_path / "int8.onnx").stat().st_size < 0.4 * (tmp_path / "float.onnx").stat().st_size
    np.testing.assert_allclose(results_of(session_for(tmp_path / "int8.onnx"), x)[0], model(x).detach(), atol=0.05)


def test_a_weight_that_is_also_a_table_is_stored_once():
    model = Wrapped(lambda table, ids: F.linear(table(ids), table.weight), nn.Embedding(50, 8))
    graph = assert_exports(model, [TEXT], (pydl.randint(50, (2, 3)),))
    assert [list(each.dims) for each in graph.initializer] == [[50, 8]]


def test_a_tree_has_as_many_nodes_for_any_number_of_classes():
    def count(classes):
        tree = pydl.Tree.from_hierarchy({-1: [-2, -3], -2: range(classes), -3: range(classes, 2 * classes)}, -1)
        model, inputs = Wrapped(tree_results, nn.SoftmaxTree(2, tree)), (pydl.ones(1, 2), pydl.tensor([0]))
        return len(pydl.onnx.export(model, inputs, dynamic_shapes=[BATCH, BATCH]).model_proto.graph.node)

    assert count(3) == count(5000) < 100


def test_a_target_outside_the_tree_is_an_error():
    program = pydl.onnx.export(nn.SoftmaxTree(2, TREES["flat"]()), (pydl.ones(1, 2), pydl.tensor([1])))
    with pytest.raises(Exception, match="every target to be in the tree"):
        results_of(session_for(program), pydl.ones(1, 2), pydl.tensor([4]))


def filled_in_a_loop(x):
    result = pydl.zeros(x.size(0), 3)
    for column in range(3):
        result[:, column] = x[:, : column + 1].sum(1)
    return result


def written_through_views(x):
    y, fixed = x * 1, pydl.zeros(2, 2)
    row, before, corner = y[0], y + 0, fixed[0]
    y[:, 0] += 1
    y[:, 1:][-1].mul_(2)
    y[y > 1] = 1.5
    y.data.sub_(0.25)
    fixed += 1
    early = x[0, 0] * fixed
    corner.copy_(x[0, :2])
    return y, row, before, fixed, early


class Doubled(pydl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2


class Passed(pydl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x


def with_arrays_that_change(x):
    array = np.zeros(100, np.float32)
    lent = pydl.from_numpy(array)
    before = x[:, :1] + lent, x[:, :1] + array
    array += 1
    return before, x[:, :1] + lent


ramp = pydl.arange(10.0)
IDIOMS = {
    "arrays that change": with_arrays_that_change,
    "a tensor from outside": lambda x: (x + ramp[: x.size(1)], ramp < x.size(1), x.size(0) != ramp, ramp == x[0, 0]),
    "ops from a closure": lambda x, join=pydl.cat, cut=F.hardtanh: cut(join([x, x]), inplace=True),
    "a constant that is reshaped": lambda x: x[:, :1] * pydl.arange(3.0).unsqueeze_(1).t_(),
    "distinct values": lambda x: ((x * 3).int().unique(return_inverse=True, return_counts=True), (x > 0).unique()),
    "a partial": functools.partial(pydl.softmax, dim=1),
    "pooling over all steps": lambda x: (F.max_pool1d(x, x.size(1)).squeeze(1), F.avg_pool2d(x[None], x.shape)),
    "nothing to do at first": lambda x: (
        F.adaptive_avg_pool1d(x, 3),
        F.interpolate(x[None], 3),
        F.pad(x, (0, x.size(0) - 3)),
    ),
    "the last step": lambda x: x[:, -1:].squeeze(1),
    "rounded sizes": lambda x: (x[:, : math.ceil(x.size(1) / 2)], x * math.floor(x.size(0) * 0.7) + abs(x.size(0) - 4)),
    "a diagonal mask": lambda x: x.where(pydl.eye(*x.shape, dtype=pydl.bool), 0),
    "loop over a fixed axis": filled_in_a_loop,
    "writes through views": written_through_views,
    "write to an input": lambda x: x.clone().unsqueeze_(0).relu_(),
    "function": Doubled.apply,
    "function that returns its input": lambda x: (Passed.apply(y := x * 1).add_(1), y),
    "mean of nothing": lambda x: x[1:].mean(0),
    "sizes as results": lambda x: (x.size(0), x.numel() // 2, pydl.tensor(x.shape), x * x.size(0), x / x.size(1)),
    "min and max": lambda x: (
        x[:, : pydl.sym_min(x.size(1), 4)],
        x.topk(pydl.sym_min(x.size(0), 2), 0),
        x / pydl.sym_max(x.size(0) - 2, 1),
    ),
    "sizes as bounds": lambda x: ((x * 9).clamp(-x.size(0), x.size(0)), (x * 9).clamp_(max=x.size(1) - 1)),
    "a size as a value": lambda x: F.threshold(x, 0, x.size(0)),
    "halves": lambda x: (x[:, : x.size(1) // 2], x[:, -(x.size(1) % 3) :], pydl.cat([x, x], 1).chunk(2, 1)),
    "last steps": lambda x: x[pydl.arange(x.size(0)), (x > 0).sum(1) - 1],
    "masks": lambda x: (x[x > 0], x[x[:, 0] > 0].sum(0), x[:, : (x[0] > 0).sum()]),
    "positions": lambda x: x + pydl.arange(x.size(1)).float().sin() * pydl.arange(0.0, x.size(0))[:, None],
    "constants": lambda x: x * pydl.eye(3).det().item() + pydl.linspace(0, 1, 3).cumprod(0)[-1] + np.float32(2),
    "integers": lambda x: ((x * 9).int() // 2, (x * 9).long() % -4, (x > 0) + (x > 1), (x.abs() * 20).byte() * 40),
    "unchanged": lambda x: (x, x, pydl.ones(2)),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name):
    cases = [(pydl.randn(shape),) for shape in ((3, 3), (5, 8), (1, 4))]
    assert_exports(Wrapped(IDIOMS[name]), [TEXT], *cases)


def test_a_clamp_on_one_side_is_one_node():
    model = pydl.onnx.export(Wrapped(lambda x: x.clamp(min=0)), (pydl.ones(2),))
    assert [node.op_type for node in model.model_proto.graph.node if node.op_type in ("Max", "Min")] == ["Max"]


def test_no_dimensions_and_negative_positions():
    class Corners(nn.Module):
        def forward(self, x, positions):
            return x.all(()), x.any([]), x.any(), x.take_along_dim(positions, 1)

    inputs = pydl.tensor([[0.0, 2, 3], [4, 0, 6]]), pydl.tensor([[-1, 0]])
    assert_same(session_for(pydl.onnx.export(Corners(), inputs)), Corners(), *inputs)
