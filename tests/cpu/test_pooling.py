import numpy as np
import pytest

import pydl
from pydl.nn import functional as F
from reference import images as twin
from support.checks import assert_matches_twin

pytestmark = pytest.mark.usefixtures("isa", "threads")

SHAPES = [(0, 3, 4, 4), (1, 1, 30, 9), (5, 7, 12, 13)]


@pytest.mark.parametrize("window", [(2, 2, 0, 1, False), (3, 2, 1, 1, True), ((2, 4), (5, 1), 0, (2, 1), False)])
def test_max_pool(rng, window):
    for shape in SHAPES:
        assert_matches_twin(
            lambda x: F.max_pool2d(x, *window, return_indices=True),
            lambda x: twin.max_pool(x, twin.sliding_windows(x, *window)),
            rng.permutation(np.prod(shape)).reshape(shape) / 64,
        )


def test_resampling(rng):
    for shape in [*SHAPES, (1, 19, 320, 280)]:  # The last outgrows a thread's scratch when averaged whole.
        x = rng.standard_normal(shape)
        assert_matches_twin(lambda x: F.adaptive_avg_pool2d(x, 1), lambda x: x.mean((2, 3), keepdims=True), x)
    for shape in SHAPES:
        x = rng.standard_normal(shape)
        assert_matches_twin(lambda x: F.interpolate(x, (5, 41), mode="bilinear"), lambda x: twin.linear(x, (5, 41)), x)


@pytest.mark.parametrize("dtype", [pydl.float32, pydl.float64])
def test_max_pool_keeps_nan_and_sends_each_gradient_into_its_window(dtype):
    nan, inf = np.nan, np.inf
    x = pydl.tensor([[1, nan, nan, 1, nan, nan, -inf, -inf, 2, 2]], dtype=dtype, requires_grad=True)
    values, indices = F.max_pool1d(x, 2, return_indices=True)
    values.backward(pydl.tensor([[1, 2, 3, 4, 5]], dtype=dtype))
    np.testing.assert_array_equal(values.numpy(force=True), [[nan, nan, nan, -inf, 2]])
    assert indices.tolist() == [[1, 2, 5, 6, 8]]
    assert x.grad.tolist() == [[0, 1, 2, 0, 0, 3, 4, 0, 5, 0]]


def test_a_window_of_padding_alone_has_no_gradient():
    x = pydl.ones(1, 1, requires_grad=True)
    values = F.max_pool1d(x, 2, padding=1, dilation=2)
    values.sum().backward()
    assert (values.tolist(), x.grad.tolist()) == ([[-np.inf]], [[0]])
