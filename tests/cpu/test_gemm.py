import itertools

import numpy as np
import pytest

import pydl
from pydl.nn import functional as F
from support.checks import assert_close, assert_matches_twin
from support.layouts import LAYOUTS, laid_out

pytestmark = pytest.mark.usefixtures("isa", "threads")

# (m, k, n): empty, then shapes for each path of the dispatch, on both sides of its tile and block sizes.
SHAPES = [
    *[(0, 5, 3), (4, 0, 3), (4, 5, 0), (0, 0, 0), (1, 1, 1)],
    *[(1, 300, 131), (2, 129, 70), (4, 17, 1031), (301, 130, 1), (97, 1, 35), (1, 5000, 1)],
    *[(7, 13, 19), (6, 400, 65), (193, 31, 33), (37, 257, 67), (65, 530, 301), (1100, 19, 47), (13, 9, 7300)],
    *[(16, 128, 128), (15, 270, 2107), (31, 40, 203), (64, 300, 97)],
    *[(200, 1601, 70), (5, 2000, 9), (601, 300, 530)],  # Cut along k among threads; in instalments.
    *[(90, 700, 64), (100, 260, 187)],  # Cut in the middle of a panel.
]


@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_product_in_every_pair_of_layouts(rng, m, k, n):
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    expected = a.astype(float) @ b.astype(float)
    for a_layout, b_layout in itertools.product(LAYOUTS, LAYOUTS):
        assert_close(pydl.from_numpy(laid_out(a, a_layout)) @ pydl.from_numpy(laid_out(b, b_layout)), expected)


def test_many_scattered_rows_times_several_wide_blocks(rng):
    a, b = rng.standard_normal((509, 1201), np.float32).T, rng.standard_normal((509, 2203), np.float32)
    assert_close(pydl.from_numpy(a) @ pydl.from_numpy(b), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(("m", "k", "n"), [(101, 1024, 530), (403, 201, 600), (830, 523, 1101)])
def test_rows_that_lie_whole_pages_apart(rng, m, k, n):
    a, b = rng.standard_normal((m, 1024), np.float32)[:, :k], rng.standard_normal((k, n), np.float32)
    assert_close(pydl.from_numpy(a) @ pydl.from_numpy(b), a.astype(float) @ b)


def test_every_remainder_of_a_tile(rng):
    for m, n in itertools.product(range(1, 14), [*range(1, 35), 48, 57, 63, 64, 65, 127, 129]):
        x, weight, bias = (rng.standard_normal(shape, np.float32) for shape in ((m, 21), (n, 21), n))
        for layout in ("contiguous", "transposed"):
            result = F.linear(pydl.from_numpy(x), pydl.from_numpy(laid_out(weight, layout)), pydl.from_numpy(bias))
            assert_close(result, x.astype(float) @ weight.T + bias)


@pytest.mark.parametrize("n", [16, 32, 96])
def test_every_remainder_of_a_turn_at_the_strides_of_packed_operands(rng, n):
    """Unpacked, a `b` of 16 columns has the stride of a panel, and an `a` can have that of a gathered block."""
    for m, k, step in itertools.product([3, 4, 5, 6, 23, 24], [*range(1, 10), 258, 259], [1, 2, 24]):
        a, b = rng.standard_normal((m, k * step), np.float32)[:, ::step], rng.standard_normal((k, n), np.float32)
        for left in (a, np.asfortranarray(a)):
            assert_close(pydl.from_numpy(left) @ pydl.from_numpy(b), a.astype(float) @ b)


@pytest.mark.parametrize("m", [8, 13, 16, 30, 47, 64])
def test_a_small_batch_through_a_wide_layer(rng, m):
    x, weight, bias = (rng.standard_normal(shape, np.float32) for shape in ((m, 261), (1203, 261), 1203))
    assert_close(F.linear(*map(pydl.from_numpy, (x, weight, bias))), x.astype(float) @ weight.T + bias)


@pytest.mark.parametrize(("k", "width"), [(64, 64), (68, 75), (2052, 2052)])
def test_every_small_batch_through_a_layer_of_whole_slots(rng, k, width):
    """The weights are `k` columns of a matrix of `width`, whose others must not reach the result."""
    for m, n in itertools.product(range(4, 26), [5, 8, 19]):
        x, weight, bias = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (n, width), n))
        weight[:, k:] = np.nan
        result = F.linear(pydl.from_numpy(x), pydl.from_numpy(weight)[:, :k], pydl.from_numpy(bias))
        assert_close(result, x.astype(float) @ weight[:, :k].T + bias)


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 5)])
def test_a_matrix_that_a_loop_multiplies_by(rng, shape):
    def loop(h, w):
        for _ in range(4):
            h = h @ w + h
        return h

    assert_matches_twin(loop, loop, rng.standard_normal(shape), rng.standard_normal((5, 5)) / 3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("m", "k", "n"), [(0, 5, 3), (4, 0, 3), (4, 5, 0), (1, 70, 9), (9, 70, 1), (71, 263, 133)])
def test_linear(rng, layout, m, k, n):
    inputs = [rng.standard_normal(shape) for shape in ((m, k), (n, k), n)]
    assert_matches_twin(F.linear, lambda x, weight, bias: x @ weight.T + bias, *inputs, layouts=[layout])


@pytest.mark.parametrize(
    ("m", "k", "n"), [(257, 3, 2), (300, 0, 5), (300, 5, 0), (1030, 131, 67), (700, 40, 1500), (290, 530, 301)]
)
def test_both_gradients_of_a_layer_on_a_large_batch(rng, m, k, n):
    x, weight, seed = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (n, k), (m, n)))
    tensors = [pydl.tensor(array, requires_grad=True) for array in (x, weight)]
    F.linear(*tensors).backward(pydl.from_numpy(seed))
    assert_close(tensors[0].grad, seed.astype(float) @ weight)
    assert_close(tensors[1].grad, seed.T.astype(float) @ x)


def test_every_remainder_of_a_transposed_square(rng):
    for k, n in itertools.product([3, 4, 7, 8, 9, 15, 16, 17, 33], [7, 8, 15, 16, 23, 24, 47]):
        a, b = rng.standard_normal((70, k), np.float32), rng.standard_normal((n, k), np.float32).T
        assert_close(pydl.from_numpy(a) @ pydl.from_numpy(b), a.astype(float) @ b)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shapes", [((0, 2, 3), (0, 3, 4)), ((3, 0, 5), (3, 5, 2)), ((41, 7, 33), (41, 33, 19)), ((2, 90, 70), (2, 70, 110))]
)
def test_batched(rng, layout, shapes):
    assert_matches_twin(pydl.matmul, np.matmul, *map(rng.standard_normal, shapes), layouts=[layout])


def test_operands_with_a_stride_of_zero(rng):
    column, row = rng.standard_normal((40, 1), np.float32), rng.standard_normal((1, 50), np.float32)
    for a, b in itertools.product((column, row[:, :30]), (column[:30], row)):
        a, b = np.broadcast_to(a, (40, 30)), np.broadcast_to(b, (30, 50))
        assert_close(pydl.from_numpy(a) @ pydl.from_numpy(b), a.astype(float) @ b.astype(float))


def test_nan_stays_in_its_own_row_and_column():
    a, b = pydl.ones(50, 40), pydl.ones(40, 70)
    a[3, 5] = b[7, 69] = float("nan")
    expected = np.full((50, 70), 40.0)
    expected[3] = expected[:, 69] = np.nan
    assert_close(a @ b, expected)
