"""Long sums, huge values, masked logits and poisoned padding."""

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.nn import functional as F
from support import extremes
from support.checks import assert_close

LONG_SUMS = extremes.long_sums(300_000) | extremes.long_sums_for_the_cpu(300_000)

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum(name):
    extremes.assert_as_in_float64("cpu", *LONG_SUMS[name])


@pytest.mark.parametrize(("m", "k", "n"), [(8, 6_000_000, 7), (1, 6_000_000, 1), (6, 6_000_000, 3)])
def test_a_product_of_millions_of_terms(m, k, n):
    row = pydl.full((1, k), 0.7)
    assert_close(row.expand(m, k) @ row.expand(n, k).T, np.full((m, n), k * float(np.float32(0.7)) ** 2))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(("m", "k", "n"), [(401, 4100, 5), (6, 4100, 8300), (9, 66_000, 11)])
def test_each_block_of_a_long_product_lands_in_its_place(rng, m, k, n):
    x, w, b = rng.standard_normal((m, k)), rng.standard_normal(k + n - 1), rng.standard_normal(n)
    weight = pydl.tensor(w).float().unfold(0, k, 1)  # Overlapping rows need little memory.
    expected = [np.correlate(w, row) + b for row in x]
    assert_close(F.linear(pydl.tensor(x).float(), weight, pydl.tensor(b).float()), np.array(expected))


def test_long_bags_among_short_and_empty_ones(rng):
    bounds = np.cumsum([0, 0, 1024, 3, 0, 1025, 5000, 0])
    table, ids, scales = rng.standard_normal((50, 5)), rng.integers(50, size=bounds[-1]), rng.random(bounds[-1])
    found = F.embedding_bag(
        *map(pydl.tensor, (ids, table, bounds[:-1])), mode="sum", per_sample_weights=pydl.tensor(scales)
    )
    assert_close(found, np.array([part.sum(0) for part in np.split(table[ids] * scales[:, None], bounds[1:-1])]))


@pytest.mark.parametrize(("name", "spread", "mean"), extremes.HUGE)
def test_huge_values(rng, name, spread, mean):
    extremes.assert_right_when_huge(rng, "cpu", name, spread, mean)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_cells_normalise_huge_inputs(kind):
    extremes.assert_cells_normalise_huge_inputs("cpu", kind)


@pytest.mark.parametrize("value", [0.7, 1e20, -3e38])
def test_equal_values_have_no_spread(value):
    x = pydl.full((6, 4, 37), value)
    for result in (x.var(), x.std(0), F.layer_norm(x, (37,)), F.group_norm(x, 2), nn.BatchNorm1d(4)(x)):
        assert not result.any()


def test_tiny_values_keep_their_norms():
    x = pydl.tensor([[3e-25, -4e-25], [4e-25, 3e-25]])
    np.testing.assert_allclose([x.norm(dim=0).numpy(), x.norm(dim=1).numpy()], 5e-25, 1e-6)
    np.testing.assert_allclose(F.layer_norm(x, (2,), eps=0), [[1, -1], [1, -1]], 1e-6)


def test_a_variance_in_range_whose_sum_of_squares_is_not():
    assert pydl.tensor([1e19, -1e19] * 50).var(correction=0).item() == pytest.approx(1e38)


def test_max_norm_shortens_a_huge_row():
    rows = F.embedding(pydl.tensor([0]), pydl.tensor([[3e30, 4e30]]), max_norm=1)
    np.testing.assert_allclose(rows, [[0.6, 0.8]], 1e-6)


def test_a_cosine_is_at_most_one():
    x = pydl.randn(200, 84)
    assert (F.cosine_similarity(x, x).max().item(), F.cosine_similarity(x, -x).min().item()) == (1, -1)
    assert F.cosine_embedding_loss(x, x, pydl.ones(200), reduction="none").min() == 0


@pytest.mark.parametrize("name", extremes.INFINITE_LOGITS)
def test_infinite_logits(name):
    extremes.assert_right_with_infinite_logits("cpu", name)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("masking", ["causal", "bool", "float"])
@pytest.mark.parametrize(("queries", "keys"), [(2, 3), (21, 37), (130, 130)])
def test_nothing_that_a_mask_hides_reaches_a_query(rng, masking, queries, keys):
    extremes.assert_hidden_keys_are_sealed(rng, "cpu", masking, queries, keys)


@pytest.mark.parametrize("poison", extremes.POISONS)
@pytest.mark.parametrize("kind", ["multihead", "additive", "projected"])
def test_padding_does_not_reach_an_attention_layer(kind, poison):
    layer = nn.MultiheadAttention(4, 2, batch_first=True) if kind == "multihead" else nn.AdditiveAttention(4, 4, 5)
    query, keys = pydl.randn(2, 3, 4, requires_grad=True), pydl.randn(2, 6, 4)
    is_padding = pydl.arange(6) >= pydl.tensor([[4], [0]])

    def run(keys):
        options = {"projected_key": layer.key_proj(keys)} if kind == "projected" else {}
        out, weights = layer(query, keys, keys * 1, key_padding_mask=is_padding, **options)
        return [out.tolist(), weights.tolist(), pydl.autograd.grad(out.sum(), query)[0].tolist()]

    assert run(keys.masked_fill(is_padding[..., None], poison)) == run(keys)
