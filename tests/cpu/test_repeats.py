"""A recurrent layer multiplies each distinct row of its input once. Nothing but the time may show it."""

import numpy as np
import pytest

import pydl
from pydl._core.cpu import rnn, rows
from pydl._core.tensor.device import CPU
from pydl.nn.functional import embedding
from reference.rnn import recurrent
from support.checks import assert_close, assert_matches_twin
from support.layouts import LAYOUTS, laid_out
from support.modules import use_weights, weights_of
from support.recurrent import CELLS, new_layer, run_layer, state_parts

ROW_KERNELS = CPU.rows  # Ops call through this copy of the module, which must be made before a test patches that.
STEPS, BATCH, FEATURES, HIDDEN, WORDS = 15, 24, 131, 19, 40
COUNT = STEPS * BATCH
LENGTHS = [STEPS - index % 5 for index in range(BATCH)]
PATTERNS = {
    "drawn": np.random.default_rng(0).integers(WORDS, size=COUNT),
    "one": np.zeros(COUNT, int),
    "runs": np.arange(COUNT) // 9,
    "cycles": np.arange(COUNT) % 37,
    "new ones last": np.maximum(np.arange(COUNT) - (COUNT - WORDS), 0),
}


def distinct_ids(x, ids):
    gates, hidden = 512, 128
    weights = np.zeros((gates, x.shape[1]), x.dtype), np.zeros((gates, hidden), x.dtype)
    layer = rnn.Layer("lstm", np.array([len(x)]), False, *weights, (None,) * 7, None, True, True)
    layer.forward(x, *np.zeros((3, len(x), hidden), x.dtype))
    return layer.distinct_ids(ids)


@pytest.mark.usefixtures("isa", "threads")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
class TestSearch:
    @pytest.mark.parametrize("pattern", PATTERNS)
    @pytest.mark.parametrize("is_one_hot", [False, True])
    def test_it_finds_the_repeats(self, rng, dtype, pattern, is_one_hot):
        ids, table = PATTERNS[pattern], np.eye(WORDS, FEATURES) if is_one_hot else rng.random((WORDS, FEATURES))
        found = distinct_ids(table.astype(dtype)[ids], ids)
        assert set(found) == set(ids)
        assert len(found) <= len(set(ids)) + 9  # A thread's last rows may get their fingerprints from another kernel.

    def test_a_few_repeats_are_left_alone(self, rng, dtype):
        ids = np.maximum(np.arange(COUNT), 3)
        assert distinct_ids(rng.random((COUNT, FEATURES), dtype)[ids], ids) is None

    @pytest.mark.parametrize("shared", [1e30, np.inf, np.nan])
    def test_equal_fingerprints_do_not_make_rows_equal(self, rng, dtype, shared):
        ids, table = np.maximum(PATTERNS["drawn"] - 30, 0), rng.random((WORDS, FEATURES), dtype)
        ids[0], table[:, 0] = 0, shared
        assert set(distinct_ids(table[ids], ids)) == set(ids)


def twin_of(cell, layer, lengths=None):
    names = [name for name, _ in layer.named_parameters()]

    def twin(x, *weights):
        shape = (layer.num_layers * (1 + layer.bidirectional), x.shape[1], layer.hidden_size)
        state = [np.zeros(shape)] * state_parts(cell)
        return recurrent(cell, dict(zip(names, weights, strict=True)), x, state, lengths, np.ones(shape))

    return twin


@pytest.fixture
def searches(monkeypatch):
    """A list that grows whenever repeats are found, since the distinct rows are then gathered."""
    found, gather = [], rows.gather

    def counting(table, ids):
        found.extend([len(ids)] if 2 * len(ids) < len(table) else [])
        return gather(table, ids)

    monkeypatch.setattr(rows, "gather", counting)
    return found


@pytest.mark.usefixtures("isa", "threads")
@pytest.mark.parametrize(("cell", "pattern"), list(zip([*CELLS, "tanh"], PATTERNS, strict=True)))
def test_repeats_in_any_order(rng, searches, cell, pattern):
    layer = new_layer(cell, FEATURES, 3 * HIDDEN)
    x = rng.standard_normal((WORDS, FEATURES))[PATTERNS[pattern].reshape(STEPS, BATCH)]
    function = lambda x, *weights: run_layer(use_weights(layer, weights), x)  # noqa: E731
    assert_matches_twin(function, twin_of(cell, layer), x, *weights_of(layer))
    assert len(searches) == 2  # One for each precision.


@pytest.mark.parametrize(("layout", "batch"), [("contiguous", 1), *[(layout, 24) for layout in LAYOUTS]])
@pytest.mark.usefixtures("threads")
def test_a_long_input_without_a_graph(rng, searches, layout, batch):
    layer = pydl.nn.GRU(FEATURES, 128, bidirectional=True)
    x = rng.standard_normal((WORDS, FEATURES))[rng.integers(WORDS, size=(1500 // batch, batch))]
    with pydl.no_grad():
        results = layer(pydl.from_numpy(laid_out(x, layout, "float32")))
    for got, expected in zip(results, twin_of("gru", layer)(x, *weights_of(layer)), strict=True):
        assert_close(got, expected)
    assert searches or (batch, layout) != (24, "contiguous")


def test_both_directions_share_one_search(searches):
    """What a search finds depends on the thread count, which may change between the two."""
    pydl.nn.LSTM(FEATURES, HIDDEN, bidirectional=True)(pydl.ones(STEPS, BATCH, FEATURES))
    assert len(searches) == 1


def test_the_thread_count_may_change_after_a_search(monkeypatch, set_threads):
    """With more threads, so few sequences would go through lanes, which expect to do the projection themselves."""
    layer, x, gather, counts = pydl.nn.LSTM(512, 256), pydl.randn(1, 1, 512).repeat(300, 1, 1), rows.gather, [2]
    expected = layer(x)[0]
    monkeypatch.setattr(rows, "gather", lambda *arguments: (set_threads(counts.pop()), gather(*arguments))[1])
    set_threads(1)
    with pydl.no_grad():
        assert_close(layer(x)[0], expected)
    assert not counts


@pytest.fixture
def scattered(monkeypatch):
    """How many rows each gradient of a table was made from."""
    counts, scatter_add = [], rows.scatter_add

    def counting(table, ids, grads):
        counts.extend([len(ids)] if len(table) <= WORDS + 1 else [])
        scatter_add(table, ids, grads)

    monkeypatch.setattr(rows, "scatter_add", counting)
    monkeypatch.setattr(ROW_KERNELS, "scatter_add", counting)
    return counts


@pytest.mark.parametrize(
    ("cell", "sparse", "lengths", "options"),
    [
        ("lstm", False, None, {}),
        ("gru", True, None, {}),
        ("lstm", True, None, {"batch_first": True, "layer_norm": True}),
        ("gru", False, LENGTHS, {"layer_norm": True}),
        ("tanh", True, LENGTHS, {"batch_first": True, "bidirectional": True, "num_layers": 2}),
        ("relu", False, None, {"bidirectional": True}),
    ],
)
def test_an_embedding_gets_a_row_for_each_word(rng, set_threads, scattered, cell, sparse, lengths, options):
    set_threads(3)
    layer, ids = new_layer(cell, FEATURES, 3 * HIDDEN, **options), PATTERNS["drawn"].reshape(STEPS, BATCH)
    twin = twin_of(cell, layer, lengths)

    def function(table, *weights):
        x = embedding(pydl.tensor(ids.T if layer.batch_first else ids), table, sparse=sparse)
        output, *final = run_layer(use_weights(layer, weights), x, lengths=lengths)
        return [output.transpose(0, 1) if layer.batch_first else output, *final]

    table = rng.standard_normal((WORDS, FEATURES))
    assert_matches_twin(function, lambda table, *weights: twin(table[ids], *weights), table, *weights_of(layer))
    assert 0 < max(scattered) < 2 * WORDS


class Model:
    """`* 1` parts the layers, so that the embedding gets every row's own gradient."""

    def __init__(self, is_parted, **options):
        pydl.manual_seed(0)
        self.embed, self.rnn = pydl.nn.Embedding(WORDS + 1, FEATURES, **options), pydl.nn.LSTM(FEATURES, HIDDEN)
        self.is_parted, self.ids = is_parted, pydl.tensor(PATTERNS["drawn"].reshape(STEPS, BATCH))

    def loss(self, x, **options):
        return self.rnn(x * 1 if self.is_parted else x, **options)[0].sin().sum()

    def grads(self):
        return [each.grad for each in (self.embed.weight, *self.rnn.parameters()) if each.requires_grad]


def plain(model):
    model.loss(model.embed(model.ids)).backward()
    return model.grads()


def hooked(model):
    x, seen = model.embed(model.ids), []
    x.register_hook(seen.append)
    model.loss(x).backward()
    return seen + model.grads()


def retained(model):
    x = model.embed(model.ids)
    loss = model.loss(x)
    x.retain_grad()
    loss.backward()
    return [x.grad, *model.grads()]


def asked_for(model):
    x = model.embed(model.ids)
    return pydl.autograd.grad(model.loss(x), [x, model.embed.weight])


def used_before_and_after(model):
    x = model.embed(model.ids)
    (x.cos().sum() + model.loss(x) + model.loss(x) + x.sin().sum()).backward()
    return model.grads()


def run_twice(model):
    loss = model.loss(model.embed(model.ids))
    loss.backward(retain_graph=True)
    loss.backward()
    return model.grads()


def two_words_alike(model):
    model.embed.weight.data[1] = model.embed.weight.data[2]
    return plain(model)


def changed_unseen(model):
    x = model.embed(model.ids)
    x.data[3] += 1
    model.loss(x).backward()
    return model.grads()


def frozen_rnn(model):
    model.rnn.requires_grad_(False)
    return plain(model)


def frozen_table(model):
    model.embed.requires_grad_(False)
    return plain(model)


@pytest.mark.parametrize("options", [{}, {"padding_idx": 5}, {"scale_grad_by_freq": True}, {"sparse": True}], ids=str)
@pytest.mark.parametrize(
    "use",
    [
        *(plain, hooked, retained, asked_for, used_before_and_after, run_twice),
        *(two_words_alike, changed_unseen, frozen_rnn, frozen_table),
    ],
)
def test_every_gradient_that_can_be_seen_is_exact(use, options):
    for got, expected in zip(use(Model(False, **options)), use(Model(True, **options)), strict=True):
        assert_close(got, expected)


def test_a_sparse_gradient_lists_the_ids_past_a_sequences_end(scattered):
    model = Model(False, sparse=True, padding_idx=5)
    model.ids[-1, 1] = WORDS
    model.loss(model.embed(model.ids), lengths=LENGTHS).backward()
    assert 0 < max(scattered) < 2 * WORDS
    assert model.embed.weight.grad.indices().flatten().tolist() == [id for id in range(WORDS + 1) if id != 5]
    assert not model.embed.weight.grad.values()[-1].any()


def test_a_second_backward_survives_an_unseen_write_to_the_input():
    model = Model(False)
    x = model.embed(model.ids)
    loss = model.loss(x)
    loss.backward(retain_graph=True)
    first = model.embed.weight.grad.clone()
    x.data.normal_()
    loss.backward()
    assert_close(model.embed.weight.grad, 2 * first)
