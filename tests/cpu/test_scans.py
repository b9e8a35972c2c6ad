"""Products, scans, distances, scattering and searching, on sizes that use the threads."""

import itertools

import numpy as np
import pytest

import pydl
from pydl.errors import AutogradError, IndexRangeError

pytestmark = pytest.mark.usefixtures("isa", "threads")
SHAPES = [(300, 270), (3, 20_011), (40, 37, 50), (5, 1), (0, 3)]
FLOATS = pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-5), ("f8", 1e-11)])


def check(found, wanted, tolerance):
    np.testing.assert_allclose(found.detach().numpy(), wanted, tolerance, tolerance)


def tail_sums(values, axis):
    return np.flip(np.flip(values, axis).cumsum(axis), axis)


@FLOATS
@pytest.mark.parametrize("shape", SHAPES)
def test_products_and_log_sums(rng, shape, dtype, tolerance):
    values, grad = (1 + rng.standard_normal(shape) / 500).astype(dtype), rng.random(shape).astype(dtype)
    wide = values.astype("f8")
    for axis in range(len(shape)):
        x, products, sums = pydl.tensor(values, requires_grad=True), wide.cumprod(axis), np.exp(wide).cumsum(axis)
        check(x.prod(axis), wide.prod(axis), tolerance)
        for y, wanted, slope in [
            (x.cumprod(axis), products, tail_sums(grad * products, axis) / wide),
            (x.logcumsumexp(axis), np.log(sums), tail_sums(grad / sums, axis) * np.exp(wide)),
        ]:
            check(y, wanted, tolerance)
            check(pydl.autograd.grad(y, x, pydl.tensor(grad))[0], slope, tolerance)


def test_a_product_whose_lanes_overflow():
    assert pydl.tensor([2.0**600, 2.0**-600] * 100, dtype=pydl.float64).prod().item() == 1


def test_log_sums_of_infinities():
    values = np.array([-np.inf, -np.inf, 1, -np.inf, np.inf, np.inf, 2, np.nan, np.inf])
    with np.errstate(invalid="ignore"):
        check(pydl.tensor(values).logcumsumexp(0), np.logaddexp.accumulate(values), 1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "i2"])
@pytest.mark.parametrize("shape", SHAPES)
def test_running_extremes_and_sums(rng, shape, dtype):
    values = rng.integers(-50, 50, shape).astype(dtype)
    if dtype[0] == "f":
        values[rng.random(shape) < 0.002] = np.nan
    for axis, (name, ufunc) in itertools.product(range(len(shape)), [("cummax", np.maximum), ("cummin", np.minimum)]):
        found, wanted = getattr(pydl.tensor(values), name)(axis), ufunc.accumulate(values, axis)
        places = np.where((values == wanted) | np.isnan(values), np.indices(shape)[axis], 0)
        check(found.values, wanted, 0)
        check(found.indices, np.maximum.accumulate(places, axis), 0)
        check(pydl.tensor(values).cumsum(axis), values.astype("f8").cumsum(axis), 0)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_reductions_of_permuted_tensors(rng, order):
    values = 1 + rng.standard_normal((40, 37, 50)) / 100
    x, values = pydl.tensor(values).permute(order), values.transpose(order)
    for axes in [(0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2)]:
        for name in ("sum", "mean", "prod", "amax", "amin"):
            check(getattr(x, name)(axes), getattr(np, name)(values, axes), 1e-10)
        check(x.norm(2, axes), np.sqrt((values**2).sum(axes)), 1e-10)


@FLOATS
@pytest.mark.parametrize("sizes", [(70, 45, 150), (3, 300, 2), (1, 1, 1)])
def test_distances(rng, sizes, dtype, tolerance):
    n, m, k = sizes
    a, b = (1000 + rng.standard_normal(shape).astype(dtype) for shape in [(2, 1, n, k), (3, m, k)])
    b[0, 0] = a[0, 0, 0]
    grad, differences = rng.standard_normal((2, 3, n, m)), a.astype("f8")[..., None, :] - b[:, None]
    wanted = np.sqrt((differences**2).sum(-1))
    slopes = differences * (grad / np.where(wanted == 0, 1, wanted))[..., None]
    x1, x2 = pydl.tensor(a, requires_grad=True), pydl.tensor(b, requires_grad=True)
    found = pydl.cdist(x1, x2)
    found.backward(pydl.tensor(grad.astype(dtype)))
    check(found, wanted, tolerance)
    check(x1.grad, slopes.sum((1, 3))[:, None], 5 * tolerance)
    check(x2.grad, -slopes.sum((0, 2)), 5 * tolerance)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_distances_whose_squares_are_out_of_range(scale):
    x = pydl.tensor([[0.0, 0.0], [3 * scale, 4 * scale]])
    check(pydl.cdist(x, x) / scale, [[0, 5], [5, 0]], 1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "i4"])
def test_scattering(rng, dtype):
    start, values = rng.integers(-99, 99, (2, 300, 200)).astype(dtype)
    if dtype[0] == "f":
        start[::7, ::5] = values[::11, ::3] = np.nan
    ids = rng.integers(0, 300, start.shape)
    for name, ufunc in [("sum", np.add), ("amax", np.maximum), ("amin", np.minimum)]:
        wanted = start.copy()
        with np.errstate(invalid="ignore"):
            ufunc.at(wanted, (ids, np.arange(200)), values)
        check(pydl.tensor(start).scatter_reduce(0, pydl.tensor(ids), pydl.tensor(values), name), wanted, 0)
    check(pydl.tensor(ids).flatten().bincount(), np.bincount(ids.ravel()), 0)
    for stray in (-1, 300, 2**62):
        ids[250, 3] = stray
        with pytest.raises(IndexRangeError, match=str(stray)):
            pydl.tensor(start).gather(0, pydl.tensor(ids))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "i4", "u1"])
@pytest.mark.parametrize("width", [0, 1, 2, 37, 256])
def test_sorting_and_searching(rng, dtype, width):
    rows, values = (rng.integers(-40, 40, (100, size)).astype(dtype) for size in (width, 301))
    if dtype[0] == "f":
        rows[::3, :1] = values[:, ::9] = np.nan
    check(pydl.tensor(rows).argsort(), rows.argsort(kind="stable"), 0)
    check(pydl.tensor(values).reshape(10, 10, -1).nonzero(), np.argwhere(values.reshape(10, 10, -1)), 0)
    rows.sort()
    for side in ("left", "right"):
        wanted = [row.searchsorted(each, side) for row, each in zip(rows, values, strict=True)]
        check(pydl.searchsorted(pydl.tensor(rows), pydl.tensor(values), side=side), wanted, 0)
        wanted = rows[0].searchsorted(values, side)
        check(pydl.searchsorted(pydl.tensor(rows[0]), pydl.tensor(values), side=side), wanted, 0)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_scattering_in_place_from_itself(is_transposed):
    x = pydl.arange(4.0).reshape(2, 2)
    x = x.T.contiguous().T if is_transposed else x
    assert x.scatter_(1, pydl.tensor([[1, 0], [1, 0]]), x) is x
    assert x.tolist() == [[1, 0], [3, 2]]


def test_backward_notices_a_scatter_in_place():
    weight, x = pydl.ones(3, requires_grad=True), pydl.ones(3)
    total = (weight * x).sum()
    x.index_copy_(0, pydl.tensor([1]), pydl.zeros(1))
    with pytest.raises(AutogradError):
        total.backward()
