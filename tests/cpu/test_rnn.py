import numpy as np
import pytest

from reference.rnn import recurrent
from support.checks import assert_matches_twin
from support.layouts import LAYOUTS
from support.modules import use_weights, weights_of
from support.recurrent import CELLS, new_layer, run_layer, state_parts

pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.parametrize("cell", CELLS)]


def check(cell, steps, batch, features, hidden, lengths=None, layout="contiguous", **options):
    rng, layer = np.random.default_rng(0), new_layer(cell, features, hidden, **options)
    directions, parts = 1 + layer.bidirectional, state_parts(cell)
    state = [rng.standard_normal((layer.num_layers * directions, batch, hidden)) for _ in range(parts)]

    def function(x, *rest):
        x = x.transpose(0, 1) if layer.batch_first else x
        output, *final = run_layer(use_weights(layer, rest[parts:]), x, rest[:parts], lengths=lengths)
        return [output.transpose(0, 1) if layer.batch_first else output, *final]

    def twin(x, *rest):
        return recurrent(cell, x, rest[:parts], rest[parts:], lengths, directions)

    x = rng.standard_normal((steps, batch, features))
    assert_matches_twin(function, twin, x, *state, *weights_of(layer), layouts=[layout])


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
