import numpy as np
import pytest

import pydl
from reference.rnn import recurrent
from support.checks import assert_close, assert_matches_twin
from support.layouts import LAYOUTS
from support.modules import use_weights, weights_of
from support.recurrent import CELLS, new_layer, run_layer, state_parts

pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.parametrize("cell", CELLS)]


def check(cell, steps, batch, features, hidden, lengths=None, layout="contiguous", **options):
    rng, layer = np.random.default_rng(0), new_layer(cell, features, hidden, **options)
    directions, parts = 1 + layer.bidirectional, state_parts(cell)
    state = [rng.standard_normal((layer.num_layers * directions, batch, hidden)) for _ in range(parts)]
    names = [name for name, _ in layer.named_parameters()]
    # Gains of 1 and offsets of 0 would hide a kernel that ignored them.
    weights = [w + rng.uniform(-0.3, 0.3, w.shape) * (w.ndim == 1) for w in weights_of(layer)]
    pydl.manual_seed(3)
    factors = pydl.nn.functional.dropout(pydl.ones(state[0].shape).double(), layer.recurrent_dropout).numpy()

    def function(x, *rest):
        pydl.manual_seed(3)
        x = x.transpose(0, 1) if layer.batch_first else x
        output, *final = run_layer(use_weights(layer, rest[parts:]), x, rest[:parts], lengths=lengths)
        return [output.transpose(0, 1) if layer.batch_first else output, *final]

    def twin(x, *rest):
        return recurrent(cell, dict(zip(names, rest[parts:], strict=True)), x, rest[:parts], lengths, factors)

    x = rng.standard_normal((steps, batch, features))
    assert_matches_twin(function, twin, x, *state, *weights, layouts=[layout])


@pytest.mark.parametrize(
    "sizes", [(0, 2, 3, 4), (3, 0, 3, 4), (1, 1, 1, 1), (4, 1, 5, 67), (3, 2, 33, 16), (5, 7, 3, 19), (2, 13, 260, 9)]
)
def test_sizes(cell, sizes):
    check(cell, *sizes)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("lengths", [None, [2, 4, 0]])
def test_stacked_bidirectional_in_each_layout(cell, layout, lengths):
    check(cell, 4, 3, 5, 11, lengths, layout, num_layers=2, bidirectional=True)


@pytest.mark.parametrize("lengths", [None, [4, 4, 4], [3, 2, 1], [1, 3, 2], [0, 0, 0], [0, 0, 4]])
@pytest.mark.parametrize("batch_first", [False, True])
def test_lengths_without_bias(cell, lengths, batch_first):
    check(cell, 4, 3, 2, 5, lengths, num_layers=3, bias=False, batch_first=batch_first)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("lengths", [[9] * 14, [9, 0, 1, 7, 7, 2, 9, 3, 3, 8, 1, 0, 5, 4], [1, 60, 1], [40, 40]])
def test_batches_shared_among_threads(cell, lengths):
    check(cell, max(lengths), len(lengths), 21, 131, lengths, bidirectional=True)


@pytest.mark.parametrize("has_options", [False, True])
def test_sequences_that_change_threads_midway(cell, has_options, set_threads):
    """The first thread has a few long sequences. The others soon finish their short ones, and take some of those."""
    lengths, options = [90] * 5 + [7] * 44 + [0], {"recurrent_dropout": 0.3, "layer_norm": True} if has_options else {}
    layer = new_layer(cell, 3, 70, bidirectional=True, **options)
    x = pydl.randn(max(lengths), len(lengths), 3, requires_grad=True)

    def results(threads):
        set_threads(threads)
        pydl.manual_seed(3)
        outputs = run_layer(layer, x, None, lengths=lengths)
        grads = pydl.autograd.grad(sum(each.square().sum() for each in outputs), [x, *layer.parameters()])
        return [each.detach().numpy() for each in (*outputs, *grads)]

    for shared, alone in zip(results(3), results(1), strict=True):
        np.testing.assert_allclose(shared, alone, rtol=0, atol=1e-4 * abs(alone).max())


@pytest.mark.parametrize(("steps", "batch"), [(2, 9), (5, 1), (4, 3)])
def test_products_shared_among_threads(cell, steps, batch, set_threads):
    set_threads(3)
    check(cell, steps, batch, 5, 229 if cell in ("tanh", "relu") else 139, recurrent_dropout=0.5 * (batch == 3))


@pytest.mark.parametrize("lengths", [[1], [6], [2, 5, 0, 3]])
@pytest.mark.parametrize("fills_panels", [False, True])
def test_units_shared_among_threads_without_a_graph(cell, lengths, fills_panels, set_threads):
    set_threads(3)
    rng, hidden = np.random.default_rng(0), 384 if fills_panels else 283 if cell in ("tanh", "relu") else 171
    layer = new_layer(cell, 5, hidden, bidirectional=True)
    weights = {name: weight.detach().double().numpy() for name, weight in layer.named_parameters()}
    x = rng.standard_normal((max(lengths), len(lengths), 5))
    state = [rng.standard_normal((2, len(lengths), hidden)) for _ in range(state_parts(cell))]
    expected = recurrent(cell, weights, x, state, lengths, np.ones_like(state[0]))
    for dtype in (pydl.float32, pydl.float64):
        first, *rest = (pydl.tensor(array, dtype=dtype) for array in (x, *state))
        with pydl.no_grad():
            results = run_layer(layer.to(dtype), first, rest, lengths=lengths)
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted)


@pytest.mark.parametrize("option", ["layer_norm", "peephole"])
def test_options_with_shared_products(cell, option, set_threads):
    set_threads(3)
    hidden = 229 if cell in ("tanh", "relu") else 139
    check(cell, 5, 2, 5, hidden, [3, 5], bidirectional=True, **{option: all_options(cell)[option]})


def all_options(cell):
    return {"recurrent_dropout": 0.3, "layer_norm": True, "peephole": cell == "lstm"}


@pytest.mark.parametrize("option", ["recurrent_dropout", "layer_norm", "peephole"])
@pytest.mark.parametrize(("hidden", "bias"), [(7, False), (37, True)])
def test_each_option(cell, option, hidden, bias):
    if option == "peephole" and cell != "lstm":
        with pytest.raises(ValueError, match="only an LSTM"):
            new_layer(cell, 5, hidden, peephole=True)
    else:
        check(cell, 4, 3, 5, hidden, [2, 4, 0], bias=bias, bidirectional=True, **{option: all_options(cell)[option]})


def test_all_options_together(cell, set_threads):
    set_threads(3)
    lengths = [3, 0, 1, 4, 4, 2, 4, 3, 3, 4, 1, 4, 2, 4]
    check(cell, 4, len(lengths), 6, 72, lengths, "every_other", num_layers=2, **all_options(cell))


def test_a_long_input_gives_the_same_without_a_graph(cell):
    layer, lengths = new_layer(cell, 3, 4, bidirectional=True), np.arange(140) * 7 % 500
    x = pydl.randn(500, 140, 3)
    with pydl.no_grad():
        in_pieces = run_layer(layer, x, lengths=lengths)
    for got, whole in zip(in_pieces, run_layer(layer, x, lengths=lengths), strict=True):
        assert_close(got, whole)
