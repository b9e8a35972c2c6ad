import numpy as np
import pytest

import pydl
from reference import tree as twin
from support.checks import assert_close, assert_matches_twin
from support.layouts import LAYOUTS, laid_out
from support.modules import use_weights
from support.trees import TREES, assert_drawn_from, shape_of

pytestmark = pytest.mark.usefixtures("isa", "threads")

CASES = [
    *((name, 9, 19, "contiguous") for name in TREES),
    *(("hierarchy", 23, 5, layout) for layout in LAYOUTS),
    *[("huffman", 0, 3, "contiguous"), ("huffman", 1, 1, "contiguous"), ("clustered", 150, 67, "contiguous")],
]
each_case = pytest.mark.parametrize(("name", "batch", "features", "layout"), CASES)


def layer_and_inputs(rng, name, batch, features, **options):
    layer = pydl.nn.SoftmaxTree(features, TREES[name](), **options)
    weights = [rng.standard_normal(parameter.shape, np.float32) / 2 for parameter in layer.parameters()]
    return layer, [rng.standard_normal((batch, features), np.float32), *weights]


@each_case
@pytest.mark.parametrize("options", [{}, {"sparse": False, "bias": False}], ids=str)
@pytest.mark.parametrize("candidates", [(), (6,)], ids=str)
def test_target_log_prob(rng, name, batch, features, layout, options, candidates):
    layer, inputs = layer_and_inputs(rng, name, batch, features, **options)
    fan_outs, ids = shape_of(layer)
    targets = rng.choice(ids[ids > -(2**63)], (batch, *candidates))
    targets.reshape(-1)[2::5] = -100
    assert_matches_twin(
        lambda x, *weights: use_weights(layer, weights)(x, pydl.from_numpy(targets)),
        lambda *arrays: twin.target_log_probs(fan_outs, ids, targets, *arrays),
        *inputs,
        layouts=[layout],
    )


@each_case
def test_log_prob(rng, name, batch, features, layout):
    layer, inputs = layer_and_inputs(rng, name, batch, features)
    assert_matches_twin(
        lambda x, *weights: use_weights(layer, weights).log_prob(x),
        lambda *arrays: twin.class_log_probs(*shape_of(layer), *arrays),
        *inputs,
        layouts=[layout],
    )


@each_case
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_topk(rng, name, batch, features, layout, dtype):
    layer, inputs = layer_and_inputs(rng, name, batch, features)
    x, *weights = (pydl.from_numpy(laid_out(values, layout, dtype)) for values in inputs)
    expected = twin.class_log_probs(*shape_of(layer), *(values.astype(float) for values in inputs))
    for k in (1, 7, layer.tree.n_classes + 1):
        log_probs, classes = use_weights(layer, weights).topk(x, k)
        assert_close(log_probs, -np.sort(-expected)[:, :k])
        assert_close(log_probs, np.take_along_axis(expected, np.searchsorted(layer.tree.classes, classes.numpy()), 1))
        assert all(len(set(row)) == len(row) for row in classes.tolist())


@each_case
def test_topk_leaves_out_the_excluded(rng, name, batch, features, layout):
    layer, inputs = layer_and_inputs(rng, name, batch, features)
    x, *weights = (pydl.from_numpy(laid_out(values, layout, "float64")) for values in inputs)
    classes, full = layer.tree.classes, twin.class_log_probs(*shape_of(layer), *(each.astype(float) for each in inputs))
    columns = np.hstack([np.argsort(-full)[:, :5:2], rng.integers(len(classes), size=(batch, 8))])
    excluded = np.where(rng.random(columns.shape) < 0.2, -100, classes[columns])
    full[(excluded[:, :, None] == classes).any(1)] = -np.inf
    for k in (1, 7, len(classes)):
        log_probs, found = use_weights(layer, weights).topk(x, k, exclude=pydl.tensor(excluded))
        best = np.argsort(-full)[:, :k]
        expected = np.take_along_axis(full, best, 1)
        assert_close(log_probs, expected)
        assert_close(found, np.where(expected > -np.inf, classes[best], -100))


@pytest.mark.parametrize("options", [{}, {"temperature": 0.5}, {"temperature": 2, "top_p": 0.8}], ids=str)
@pytest.mark.parametrize(("dtype", "layout"), [("float32", "every_other"), ("float64", "transposed")])
def test_samples_follow_the_distribution(rng, options, dtype, layout):
    layer, inputs = layer_and_inputs(rng, "hierarchy", 2, 5)
    x, *weights = (pydl.from_numpy(laid_out(values, layout, dtype)) for values in inputs)
    samples = use_weights(layer, weights).sample(x[[0, 1] * 10_000], **options).numpy().reshape(-1, 2)
    for drawn, log_probs in zip(samples.T, twin.class_log_probs(*shape_of(layer), *inputs), strict=True):
        assert_drawn_from(np.searchsorted(layer.tree.classes, drawn), twin.sampled_distribution(log_probs, **options))
    assert layer.sample(x[:0], **options).shape == (0,)
