"""Long sums, huge values, masked logits and poisoned padding."""

import pytest

from pydl import nn
from support import extremes

LONG_SUMS = extremes.long_sums(20_000)


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum(name):
    extremes.assert_as_in_float64("cuda", *LONG_SUMS[name])


@pytest.mark.parametrize(("name", "spread", "mean"), extremes.HUGE)
def test_huge_values(rng, name, spread, mean):
    extremes.assert_right_when_huge(rng, "cuda", name, spread, mean)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_cells_normalise_huge_inputs(kind):
    extremes.assert_cells_normalise_huge_inputs("cuda", kind)


@pytest.mark.parametrize("name", extremes.INFINITE_LOGITS)
def test_infinite_logits(name):
    extremes.assert_right_with_infinite_logits("cuda", name)


@pytest.mark.parametrize("masking", ["causal", "bool", "float"])
def test_nothing_that_a_mask_hides_reaches_a_query(rng, masking):
    extremes.assert_hidden_keys_are_sealed(rng, "cuda", masking, 5, 37, 1e-6)


@pytest.mark.parametrize("groups", [1, 2])
def test_nothing_outside_a_window_reaches_its_output(rng, groups):
    extremes.assert_windows_are_sealed(rng, "cuda", 2, groups, 3, 4, (7, 6), (3, 2), (2, 1), 1, (1, 2))
