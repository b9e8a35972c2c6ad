"""What the table of rows cannot say about convolution and pooling: refusals, first values and edge cases."""

from functools import partial

import numpy as np
import pytest

import pydl
from pydl import errors, nn
from pydl._core.cpu import convolution as kernels
from pydl.nn import functional as F
from reference import images as twin
from support.checks import assert_close, assert_matches_peer

X, W = pydl.ones(2, 4, 5, 5), pydl.ones(6, 4, 3, 3)

REFUSALS = [
    (lambda: F.conv2d(X[:, :3], W), errors.ShapeError, "has 3 channels.*needs 4"),
    (lambda: F.conv2d(X[0, 0], W), errors.ShapeError, r"\(batch, channels, height, width\)"),
    (lambda: F.conv1d(X[0], W), errors.ShapeError, "`weight` has shape"),
    (lambda: F.conv2d(X, W[:, :1], groups=4), errors.ShapeError, "multiple of groups=4"),
    (lambda: F.conv2d(X, W[:, :, :0]), errors.ShapeError, "not empty"),
    (lambda: F.conv2d(X[:, :, :0], W, padding=2), errors.ShapeError, "may be empty"),
    (lambda: F.conv2d(X, W, dilation=3), errors.ShapeError, "spans 7.*only 5"),
    (lambda: F.conv2d(X, W, pydl.ones(4)), errors.ShapeError, "`bias`"),
    (lambda: F.conv2d(X.double(), W), errors.DTypeError, "`weight` is float32"),
    (lambda: F.conv2d(X.long(), W), errors.DTypeError, "float32 or float64"),
    (lambda: F.conv2d(X, W, stride=0), errors.ArgumentError, "`stride` must be from 1"),
    (lambda: F.conv2d(X, W, stride=1.5), errors.DTypeError, "`stride` must be an integer"),
    (lambda: F.conv2d(X, W, padding=(1, 1, 1)), errors.ArgumentError, "tuple of 2"),
    (lambda: F.conv2d(X, W, padding=2**62), errors.ArgumentError, "`padding` must be from 0"),
    (lambda: F.conv2d(X, W, padding=2**28, stride=2**28), errors.OutOfMemoryError, "bytes"),
    (lambda: F.conv2d(X, W.repeat(3, 1, 1, 1), padding=2**28, stride=2**28), errors.OutOfMemoryError, "bytes"),
    (lambda: F.conv_transpose2d(X, W[:4], output_padding=1), errors.ArgumentError, "less than the stride"),
    (lambda: F.conv_transpose2d(X, W[:4], padding=4), errors.ShapeError, "leaves nothing"),
    (lambda: nn.Conv2d(4, 6, 3, groups=4), errors.ArgumentError, "must divide"),
    (lambda: nn.Conv2d(4, 6, 3, 2, "same"), errors.ArgumentError, "stride of 1"),
    (lambda: nn.Conv1d(4, 6, 3, padding="full"), errors.ArgumentError, "'same', 'valid'"),
    (lambda: nn.ConvTranspose1d(4, 6, 3, padding_mode="reflect"), errors.ArgumentError, "`padding_mode`"),
    (lambda: nn.ConvTranspose2d(4, 6, 3, 2)(X, (13, 11)), errors.ArgumentError, r"from \[11, 11\] to \[12, 12\]"),
    (lambda: F.max_pool2d(X, 6), errors.ShapeError, "does not fit"),
    (lambda: F.max_pool2d(X, 6, 3), errors.ShapeError, "does not fit"),
    (lambda: F.avg_pool2d(X, 2, padding=2), errors.ArgumentError, "at most half"),
    (lambda: F.avg_pool2d(X, 2, divisor_override=0), errors.ArgumentError, "`divisor_override`"),
    (lambda: F.adaptive_avg_pool2d(X, -1), errors.ArgumentError, "`output_size`"),
    (lambda: F.interpolate(X), errors.ArgumentError, "either `size` or `scale_factor`"),
    (lambda: F.interpolate(X, scale_factor=0.1), errors.ShapeError, "would become 0"),
    (lambda: F.interpolate(X, scale_factor=np.nan), errors.ArgumentError, "positive number"),
    (lambda: F.interpolate(X, 3, mode="linear"), errors.ShapeError, "needs 3 dimensions"),
    (lambda: F.interpolate(X, 3, align_corners=True), errors.ArgumentError, "`align_corners`"),
    (lambda: F.interpolate(X, 3, mode="lanczos"), errors.UnsupportedError, "no modes but"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[message for *_, message in REFUSALS])
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("zeros", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
def test_same_padding_puts_the_odd_element_last(rng, mode, numpy_mode):
    layer, x = (
        nn.Conv2d(2, 3, (4, 3), padding="same", dilation=(1, 2), padding_mode=mode),
        rng.random((2, 2, 5, 6), "f4"),
    )
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (2, 2)], numpy_mode)
    expected = twin.conv(padded, layer.weight.numpy(force=True), layer.bias.numpy(force=True), dilation=(1, 2))
    assert_close(layer(pydl.from_numpy(x)), expected)


@pytest.mark.parametrize(("kind", "fan_in"), [(nn.Conv2d, 20 * 9), (nn.ConvTranspose2d, 100 * 9)])
def test_first_values_fill_the_range_of_the_fan_in(kind, fan_in):
    for parameter in kind(40, 200, 3, groups=2).parameters():
        assert 0.9 < np.abs(parameter.numpy(force=True)).max() * fan_in**0.5 <= 1 + 1e-6


def test_the_first_layer_computes_no_gradient_for_its_input(monkeypatch):
    monkeypatch.setattr(kernels, "image", None)
    layer = nn.Conv2d(4, 6, 3)
    layer(X).sum().backward()
    assert_close(layer.weight.grad, np.full(W.shape, 18))


def test_whole_numbers_are_exact(rng):
    x, w = (rng.integers(-9, 9, shape).astype("f4") for shape in [(4, 32, 14, 14), (32, 32, 3, 3)])
    np.testing.assert_array_equal(F.conv2d(pydl.from_numpy(x), pydl.from_numpy(w)).numpy(), twin.conv(x, w))


@pytest.mark.torch
@pytest.mark.parametrize("recompute", [None, True])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "area"])
def test_fractional_scales_agree_with_torch(rng, mode, recompute):
    import torch

    for factors in [(1.7, 0.6), (2.5, 1.3), (0.45, 3.3)]:
        options = {"scale_factor": factors, "mode": mode, "recompute_scale_factor": recompute}
        ours, theirs = (partial(lib.nn.functional.interpolate, **options) for lib in (pydl, torch))
        assert_matches_peer(ours, torch, theirs, rng.standard_normal((2, 3, 7, 9)))
