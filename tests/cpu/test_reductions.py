import itertools
import math

import numpy as np
import pytest

import pydl
from support.checks import assert_close, assert_matches_twin
from support.layouts import LAYOUTS, laid_out

pytestmark = pytest.mark.usefixtures("isa", "threads")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dim", [None, 0, 1, 2, (0, 1), (0, 2)])
def test_sum(rng, layout, dim):
    for shape in [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1), (5, 7, 19), (90, 11, 301), (2, 35, 530), (9, 1, 3)]:
        assert_matches_twin(lambda x: x.sum(dim), lambda x: x.sum(dim), rng.standard_normal(shape), layouts=[layout])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_of_every_length_are_summed_in_double_precision(rng, dtype):
    for width in [*range(2, 70), 511, 2049, 4133]:
        rows = rng.integers(-9, 9, (3, width)).astype(dtype)
        rows[:, 0], rows[:, -1] = 2**40, -(2**40)
        assert pydl.from_numpy(rows).sum(1).tolist() == rows[:, 1:-1].sum(1).tolist()


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("shape", [(500_000,), (500_000, 4), (4, 500_000), (2, 500_000, 2)])
def test_long_sums_do_not_drift(shape, layout):
    tenths = pydl.from_numpy(laid_out(np.full(shape, 0.1, np.float32), layout))
    np.testing.assert_allclose(tenths.sum(shape.index(500_000)).numpy(), 50_000, rtol=1e-5)


def test_sums_over_every_set_of_axes(rng):
    x = rng.standard_normal((3, 4, 2, 5, 6), np.float32)
    for count in range(1, 6):
        for axes in itertools.combinations(range(5), count):
            assert_close(pydl.from_numpy(x).sum(axes), x.sum(axes, float))


# Ragged vectors, several strips of columns, and rows both short enough and too long to be turned into columns.
SHAPES = [(1, 1, 1), (3, 5, 2), (9, 70, 19), (2, 3, 1100), (300, 5, 7), (3, 4, 4100), (41, 13, 65)]
ODD_VALUES = [-np.inf, -1, -1e-45, -0.0, 0, 1e-320, 1e-45, 1, np.inf, np.nan, -np.nan]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("values", [None, ODD_VALUES, ODD_VALUES[:-2], ODD_VALUES[2:-4], [-np.inf], [np.inf]], ids=str)
def test_extremes_and_their_first_positions(rng, dtype, name, values):
    for shape in SHAPES:
        x = (rng.standard_normal(shape) if values is None else rng.choice(values, shape)).astype(dtype)
        tensor = pydl.from_numpy(laid_out(x))
        for dim in range(3):
            np.testing.assert_array_equal(
                getattr(tensor, "arg" + name)(dim), getattr(x, "arg" + name)(dim), strict=True
            )
        for dims in [0, 1, 2, (0, 1), (1, 2), (0, 2)]:
            np.testing.assert_array_equal(getattr(tensor, "a" + name)(dims), getattr(x, name)(dims), strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("width", [3, 57, 64, 131])
def test_equal_extremes_share_the_gradient(rng, dtype, name, width):
    """Each row draws from two of the odd values, so that each of them wins in some."""
    pairs = np.array(list(itertools.combinations(ODD_VALUES, 2)), dtype)
    values = np.take_along_axis(pairs, rng.integers(2, size=(len(pairs), width)), 1)
    x, expected = pydl.tensor(values, requires_grad=True), getattr(values, name)(1, keepdims=True)
    result = getattr(x, "a" + name)(1, keepdim=True)
    np.testing.assert_array_equal(result.detach(), expected)
    is_chosen = (values == expected) | np.isnan(values)
    for grad in (1, np.inf):
        (got,) = pydl.autograd.grad(result, x, pydl.full_like(result, grad), retain_graph=True)
        np.testing.assert_allclose(got, np.where(is_chosen, grad / is_chosen.sum(1, keepdims=True), 0), 1e-6)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "unaligned"])
@pytest.mark.parametrize("dim", range(3))
def test_running_sums(rng, layout, dim):
    for shape in [(0, 3, 4), (3, 0, 4), *SHAPES]:
        x = rng.standard_normal(shape)
        assert_matches_twin(lambda x: x.cumsum(dim), lambda x: x.cumsum(dim), x, layouts=[layout])


@pytest.mark.parametrize(("shape", "dim"), [((500_000, 3), 0), ((9, 4000), 1), ((500_000,), 0)])
def test_running_sums_do_not_drift(shape, dim):
    tenths = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(pydl.from_numpy(tenths).cumsum(dim), tenths.cumsum(dim, float), rtol=1e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("values", [None, ODD_VALUES], ids=["drawn", "odd"])
def test_topk_is_the_start_of_a_stable_sort(rng, dtype, largest, values):
    sizes = [(0, 5, 2), (3, 1, 1), (50, 9, 9), (700, 33, 5), (5, 3000, 16), (2, 3000, 90), (301, 77, 77), (4, 90, 60)]
    partitioned = [(9, 3000, 700)] if dtype == "f4" else []  # Of float64s that tie for the last place, any may win.
    for rows, width, k in sizes + partitioned:
        x = (rng.standard_normal((rows, width)) if values is None else rng.choice(values, (rows, width))).astype(dtype)
        ranks = np.searchsorted(np.unique(x), x)
        expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        np.testing.assert_array_equal(pydl.from_numpy(x).topk(k, 1, largest).indices, expected)
        np.testing.assert_array_equal(pydl.from_numpy(x.T.copy()).topk(k, 0, largest).indices, expected.T)


def test_topk_of_one_row_keeps_no_more_than_its_result():
    owner = pydl.randn(40_000).topk(5000).indices.numpy()
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    assert owner.size == 5000


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_gather_along_each_axis_of_a_part(rng, dtype):
    x = rng.integers(0, 200, (23, 41, 5, 13)).astype(dtype)
    for axis, shape in enumerate([(30, 41, 4, 13), (23, 35, 5, 11), (22, 40, 60, 1), (1, 41, 1, 600)]):
        ids = rng.integers(0, x.shape[axis], shape)
        places = list(np.indices(shape))
        places[axis] = ids
        for layout in ("contiguous", "transposed"):
            picked = pydl.from_numpy(laid_out(x, layout, dtype)).gather(axis, pydl.from_numpy(ids))
            np.testing.assert_array_equal(picked, x[tuple(places)])


def test_gather_does_not_copy_an_expanded_input():
    x = pydl.tensor([[1.0], [2.0]]).expand(2, 2**40)
    assert x.gather(1, pydl.tensor([[2**39], [7]])).tolist() == [[1], [2]]


def test_a_denormal_product_still_has_its_gradient():
    x = pydl.full((2, 2), 1e-20, requires_grad=True)
    x.cumprod(0)[1].sum().backward()
    np.testing.assert_allclose(x.grad, np.full((2, 2), 1e-20), rtol=1e-4)


@pytest.mark.parametrize("size", [4095, 4097, 64 * 4096, 1_000_003])
def test_a_whole_sum_is_accurate_and_the_same_for_any_thread_count(rng, size):
    x, before, sums = rng.standard_normal(size) + 1, pydl.get_num_threads(), set()
    try:
        for count in (1, 2, 5):
            pydl.set_num_threads(count)
            sums.add(pydl.from_numpy(x).sum().item())
    finally:
        pydl.set_num_threads(before)
    assert list(sums) == [pytest.approx(math.fsum(x), rel=1e-15)]
