"""Matrix products, by our kernel and by cuBLAS, and the kernels for sums, against float64 NumPy."""

import itertools

import cupy
import numpy as np
import pytest

import pydl
from pydl import nn
from pydl._core.cuda import gemm, reductions, row_products, rows, stacks
from support.devices import assert_same_on_both

LAYOUTS = {
    "plain": lambda shape, draw: draw(shape),
    "transposed": lambda shape, draw: draw(shape[::-1]).T,
    "part of a wider one": lambda shape, draw: draw((shape[0], shape[1] + 3))[:, 2:-1],
    "part of a transposed one": lambda shape, draw: draw((shape[1], shape[0] + 3)).T[2:-1],
    "every other": lambda shape, draw: draw((2 * shape[0], 2 * shape[1]))[::2, ::2],
    "reversed": lambda shape, draw: draw(shape)[::-1, ::-1],
    "one row repeated": lambda shape, draw: cupy.broadcast_to(draw((1, shape[1])), shape),
    "one column repeated": lambda shape, draw: cupy.broadcast_to(draw((shape[0], 1)), shape),
}


@pytest.fixture(params=["float32", "float64"])
def draw(request, rng):
    return lambda shape: cupy.asarray(rng.standard_normal(shape).astype(request.param))


@pytest.fixture(params=["ours", "cuBLAS"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(gemm, "MAX_SMALL_TERMS", 1 << 40 if request.param == "ours" else 0)


def exact(array):
    return array.get().astype("float64")


def assert_sums_agree(got, expected, terms):
    """Within the rounding of a sum of numbers near 1, which TF32 would exceed."""
    assert got.shape == np.shape(expected)
    scale = (terms + 1) ** 0.5 + np.abs(expected).max(initial=0)
    np.testing.assert_allclose(got.get(), expected, rtol=0, atol=(30 + terms**0.5) * np.finfo(got.dtype).eps * scale)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("m", "k", "n"), [(17, 261, 33), (16, 128, 16), (1, 7, 5), (5, 1, 7), (7, 5, 1), (1, 1, 1), (3, 0, 2), (0, 2, 3)]
)
def test_products_of_every_layout(draw, m, k, n):
    for left, right in itertools.product(LAYOUTS.values(), repeat=2):
        a, b, bias, start = left((m, k), draw), right((k, n), draw), draw(2 * n)[::2], draw((m, n))
        product, before = exact(a) @ exact(b), exact(start)
        assert_sums_agree(gemm.matmul(a, b), product, k)
        assert_sums_agree(gemm.matmul(a, b, bias), product + exact(bias), k)
        assert_sums_agree(gemm.multiply_into(start, a, b, True), product + before, k)


@pytest.mark.usefixtures("either_way")
def test_an_infinity_stays_in_its_row_and_column(draw):
    a, b = draw((3, 5)), draw((5, 4))
    a[1, 4] = b[4, 2] = np.inf
    assert np.array_equal(np.isfinite(gemm.matmul(a, b).get()), np.outer([1, 0, 1], [1, 1, 0, 1]))


@pytest.mark.usefixtures("either_way")
def test_a_product_of_some_rows_leaves_the_others(draw):
    out, a, b = draw((40, 20)), draw((30, 9)), draw((20, 9)).T
    expected = exact(out)
    expected[21:39] = exact(a)[2:20] @ exact(b)
    gemm.by_rows(out, a, b)(21, 2, 18)
    assert_sums_agree(out, expected, 9)


@pytest.mark.usefixtures("either_way")
def test_stacks(draw):
    a, b = draw((3, 17, 2, 5)).swapaxes(1, 2), cupy.broadcast_to(draw((3, 1, 18, 5)), (3, 2, 18, 5)).swapaxes(2, 3)
    assert_sums_agree(stacks.matmul(a, b), exact(a) @ exact(b), 5)


@pytest.mark.parametrize("limit", [0, 100])
def test_sums_of_products(draw, monkeypatch, limit):
    monkeypatch.setattr(row_products, "MAX_REVISITED", limit)
    lefts, rights = ([draw((height, width)) for height in (2, 3, 1, 4)] for width in (5, 6))
    total = row_products.finish(lefts[2:], rights[2:], row_products.start(lefts[:2], rights[:2], None))
    assert_sums_agree(total, sum(exact(left).T @ exact(right) for left, right in zip(lefts, rights, strict=True)), 10)


def test_a_recurrent_layer_through_cublas(monkeypatch):
    monkeypatch.setattr(gemm, "MAX_SMALL_TERMS", 0)
    layer = nn.GRU(5, 7, 2, bidirectional=True)
    assert_same_on_both(layer, lambda layer, device: layer(pydl.randn(4, 3, 5, device=device), lengths=[2, 0, 4]))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (5, 33), (256, 2), (600, 70), (66_000, 1)])
@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_sums_of_a_matrix(draw, shape, layout):
    matrix = LAYOUTS[layout](shape, draw)
    assert_sums_agree(reductions.column_sums(matrix), exact(matrix).sum(0), shape[0])
    assert_sums_agree(reductions.total_over(matrix, 4), exact(matrix).sum() / 4, matrix.size)


@pytest.mark.parametrize("shape", [(3, 2, 300), (2, 3, 4, 5), (0, 2, 3), (2, 3, 0)])
def test_sums_of_channels(draw, shape):
    x = draw(shape)[..., ::-1]
    assert_sums_agree(reductions.channel_sums(x), exact(x).sum((0, *range(2, x.ndim))), x.size)


@pytest.mark.parametrize("size", [0, 700, reductions.MAX_FOR_ONE_BLOCK + 1])
def test_counting_targets(rng, size):
    ids = rng.integers(-1, 3, size)
    assert rows.count_other_than(cupy.asarray(ids), -1).item() == (ids != -1).sum()
