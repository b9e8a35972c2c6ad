import copy

import numpy as np
import pytest

import pydl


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


def test_randperm_is_a_shuffle():
    order = pydl.randperm(100).numpy()
    assert sorted(order) == list(range(100))
    assert (order != np.arange(100)).sum() > 90
