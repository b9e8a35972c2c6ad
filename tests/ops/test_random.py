import copy

import numpy as np
import pytest

import pydl
from pydl.nn import functional as F


def draw(generator=None):
    options = {"generator": generator}
    draws = pydl.rand(3, **options), pydl.randn(3, **options), pydl.randint(99, (3,), **options)
    return [values.tolist() for values in (*draws, pydl.randperm(9, **options))]


def test_a_seed_decides_every_draw():
    runs = []
    for seed in (1, 1, 2):
        pydl.manual_seed(seed)
        runs.append(draw())
    assert runs[0] == runs[1] != runs[2]


def test_a_generator_is_independent_and_its_state_restores():
    generator, default_state = pydl.Generator().manual_seed(4), pydl.default_generator.get_state()
    draw(generator)
    state, twin = generator.get_state(), copy.deepcopy(generator)
    assert draw(generator) == draw(pydl.Generator().set_state(state)) == draw(twin)
    assert pydl.default_generator.get_state().equal(default_state)


@pytest.mark.parametrize(
    ("make", "mean", "variance"),
    [
        (pydl.rand, 1 / 2, 1 / 12),
        (pydl.randn, 0, 1),
        (lambda size: pydl.randint(2, 5, (size,)), 3, 2 / 3),
        (lambda size: pydl.empty(size).uniform_(-1, 3), 1, 4 / 3),
        (lambda size: pydl.empty(size).normal_(2, 0.5), 2, 1 / 4),
    ],
)
def test_moments(make, mean, variance):
    values = make(200_000).numpy()
    assert (values.mean(), values.var()) == pytest.approx((mean, variance), abs=0.015)


def test_whole_numbers_drawn_as_floats_can_be_leaves():
    options = {"dtype": pydl.float32, "requires_grad": True}
    draws = (
        pydl.randint(3, (2,), **options),
        pydl.randint_like(pydl.zeros(2), 3, **options),
        pydl.randperm(2, **options),
    )
    assert [(each.requires_grad, each.is_leaf) for each in draws] == [(True, True)] * 3


def test_randperm_is_a_shuffle():
    order = pydl.randperm(100).numpy()
    assert sorted(order) == list(range(100))
    assert (order != np.arange(100)).sum() > 90


@pytest.mark.parametrize(
    ("make", "mean", "variance"),
    [
        (pydl.rand_like, 0.5, 1 / 12),
        (pydl.randn_like, 0, 1),
        (lambda x: pydl.randint_like(x, 2, 5), 3, 2 / 3),
        (lambda x: x.random_(3), 1, 2 / 3),
        (lambda x: pydl.normal(x + 2, 0.5), 2, 0.25),
        (lambda x: pydl.normal(1, 0.5, x.shape), 1, 0.25),
        (lambda x: pydl.bernoulli(x + 0.2), 0.2, 0.16),
        (lambda x: x.bernoulli_(0.9), 0.9, 0.09),
        (lambda x: x.exponential_(2), 0.5, 0.25),
        (lambda x: F.alpha_dropout(pydl.randn_like(x), 0.3, True), 0, 1),
    ],
)
def test_moments_of_draws_like_another_tensor(make, mean, variance):
    values = make(pydl.zeros(100_000)).numpy()
    assert values.dtype == "float32"
    assert (values.mean(), values.var()) == pytest.approx((mean, variance), abs=0.015)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rows: pydl.multinomial(rows[0], len(rows), replacement=True),
        lambda rows: rows.multinomial(1)[:, 0],
        lambda rows: rows.multinomial(3)[:, 0],
        lambda rows: F.gumbel_softmax(rows.log(), hard=True).argmax(1),
    ],
)
def test_choices_follow_their_weights(draw):
    shares = np.bincount(draw(pydl.tensor([2.0, 0, 5, 3]).expand(20_000, 4)).numpy()) / 20_000
    assert shares[1] == 0
    np.testing.assert_allclose(shares, [0.2, 0, 0.5, 0.3], atol=0.015)


def test_multinomial_without_replacement_draws_each_once():
    assert pydl.rand(50, 6).multinomial(6).sort().values.tolist() == [list(range(6))] * 50


@pytest.mark.parametrize(("layer", "shape"), [(pydl.nn.Dropout1d, (99, 40, 3)), (pydl.nn.Dropout2d, (99, 40, 3, 2))])
def test_channel_dropout_drops_whole_channels(layer, shape):
    x = pydl.ones(shape, requires_grad=True)
    result = layer(0.75)(x)
    result.sum().backward()
    channels = result.flatten(2)
    assert pydl.equal(x.grad, result)
    assert (channels == channels[..., :1]).all()
    assert result.unique().tolist() == [0, 4]
    assert result.mean().item() == pytest.approx(1, abs=0.1)


def test_the_default_generators_state_restores():
    state, first = pydl.get_rng_state(), pydl.rand(3)
    pydl.set_rng_state(state)
    assert pydl.equal(pydl.rand(3), first)
    assert pydl.seed() == pydl.initial_seed() != 0
