"""Sampling from a softmax tree, and from a full softmax's logits, against the whole distribution."""

import numpy as np
import pytest

import pydl
from pydl import Tree, nn
from pydl._core.ops.sampling import sample_columns
from reference.tree import class_log_probs, sampled_distribution
from support.modules import fill_weights
from support.trees import TREES, assert_drawn_from, shape_of, zipf

OPTIONS = [
    *({"temperature": temperature} for temperature in (0.02, 0.3, 0.8, 1, 1.5, 50)),
    *({"temperature": temperature, "top_p": 0.9} for temperature in (0.3, 0.8, 1, 1.5)),
    {"top_p": 0.2},
    {"temperature": 3, "top_p": 0.03},
    {"top_k": 7},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.7},
    {"temperature": 2, "top_k": 10**6},
]


def layer_and_row(name, rng):
    layer = nn.SoftmaxTree(3, TREES[name]())
    layer.weight.data = pydl.tensor(rng.standard_normal(layer.weight.shape, np.float32) / 2)
    x = rng.standard_normal((1, 3), np.float32)
    arrays = (each.detach().double().numpy() for each in (pydl.tensor(x), layer.weight, layer.bias))
    return layer, pydl.tensor(x), class_log_probs(*shape_of(layer), *arrays)[0]


def some_columns(log_probs, rng):
    """The likeliest, and a third of the others."""
    return [log_probs.argmax(), *rng.integers(len(log_probs), size=min(len(log_probs) // 3, 30))]


@pytest.mark.parametrize("excludes", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("name", ["clustered", "huffman", "hierarchy"])
def test_a_tree_samples_exactly(name, options, excludes, rng):
    layer, x, log_probs = layer_and_row(name, rng)
    classes, out = layer.tree.classes, some_columns(log_probs, rng) if excludes else []
    exclude = pydl.tensor([*classes[out], -100]) if excludes else None
    drawn = layer.sample(x.expand(8000 if name == "clustered" else 30_000, 3), **options, exclude=exclude)
    assert_drawn_from(np.searchsorted(classes, drawn.numpy()), sampled_distribution(log_probs, **options, exclude=out))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_logits_are_sampled_exactly(options, rng):
    logits = rng.standard_normal(50).astype(np.float32) * 2
    out = some_columns(logits, rng)
    drawn = sample_columns(pydl.tensor(logits).expand(10_000, 50), **options, exclude=pydl.tensor([*out, -100]))
    assert_drawn_from(drawn.numpy(), sampled_distribution(logits.astype(float), **options, exclude=out))


@pytest.mark.parametrize("wrong", [{"temperature": 0.85}, {"temperature": 0.8, "top_p": 0.97}])
def test_the_check_notices_a_slightly_wrong_distribution(wrong, rng):
    layer, x, log_probs = layer_and_row("huffman", rng)
    with pytest.raises(AssertionError):
        assert_drawn_from(layer.sample(x.expand(30_000, 3), **wrong).numpy(), sampled_distribution(log_probs, 0.8))


@pytest.mark.parametrize("temperature", [1e-6, 0.1, 1e300])
def test_a_flat_distribution_stays_flat(temperature):
    tree = Tree.from_hierarchy({-1: [-2, -3, -4]} | {-2 - i: range(20 * i, 20 * i + 20) for i in range(3)}, -1)
    layer = fill_weights(nn.SoftmaxTree(1, tree), weight=0, bias=0)
    assert_drawn_from(layer.sample(pydl.ones(6000, 1), temperature).numpy(), np.full(60, 1 / 60))
    drawn = layer.sample(pydl.ones(6000, 1), temperature, top_p=0.49)  # Of equal classes, the lowest ids are kept.
    assert_drawn_from(drawn.numpy(), np.repeat([1 / 30, 0], 30))


@pytest.mark.parametrize(
    "options",
    [*({"temperature": each} for each in (0, 5e-324, 1e-30, 1e-7)), {"top_k": 1}, {"top_p": 5e-324}],
    ids=str,
)
@pytest.mark.parametrize("name", TREES)
def test_the_limits_pick_the_likeliest(name, options):
    layer, x = nn.SoftmaxTree(3, TREES[name]()), pydl.randn(20, 3)
    log_probs = layer.log_prob(x).detach()
    assert layer.sample(x, **options).tolist() == layer.tree.classes[log_probs.argmax(1).numpy()].tolist()
    assert sample_columns(log_probs, **options).equal(log_probs.argmax(1))


@pytest.mark.parametrize("options", [{"temperature": 0.8}, {"temperature": 0.8, "top_p": 0.5}, {"top_k": 3}], ids=str)
def test_unlikely_branches_are_never_scored(options):
    layer = nn.SoftmaxTree(1, Tree.from_hierarchy({-1: [-2, -3], -2: range(5), -3: range(5, 10)}, -1))
    fill_weights(layer, weight=0, bias=0)
    layer.bias.data[1], layer.weight.data[7:] = -20, np.nan
    assert layer.sample(pydl.ones(1000, 1), **options).max() < 5


@pytest.mark.parametrize("options", [{}, {"temperature": 0.5, "top_p": 0.9}, {"top_k": 3}, {"temperature": 0}], ids=str)
def test_each_row_has_its_own_exclusions(options):
    layer, kept = nn.SoftmaxTree(2, Tree.huffman(zipf(9) ** 8)), pydl.arange(9).reshape(3, 3)
    exclude, x = (kept[..., None] + pydl.arange(1, 9)) % 9, pydl.randn(3, 3, 2)
    assert layer.sample(x, **options, exclude=exclude).equal(kept)
    assert sample_columns(layer.log_prob(x), **options, exclude=exclude).equal(kept)
    with pytest.raises(ValueError, match="every class of a row is excluded"):
        layer.sample(x, **options, exclude=pydl.arange(9))
    with pytest.raises(ValueError, match="every class of a row is excluded"):
        sample_columns(layer.log_prob(x), **options, exclude=pydl.arange(9))
    x[1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        layer.sample(x, **options)
    with pytest.raises(ValueError, match="NaN"):
        sample_columns(layer.log_prob(x), **options)


def test_a_seed_repeats_on_any_number_of_threads():
    layer, x, before = nn.SoftmaxTree(8, TREES["clustered"]()), pydl.randn(500, 8), pydl.get_num_threads()
    drawn = []
    try:
        for count in (1, 3):
            pydl.set_num_threads(count)
            drawn.append(layer.sample(x, 0.7, top_p=0.9, generator=pydl.Generator().manual_seed(1)))
    finally:
        pydl.set_num_threads(before)
    assert drawn[0].equal(drawn[1])


@pytest.mark.parametrize("name", ["huffman", "hierarchy", "chain"])
def test_extreme_logits_give_a_possible_class(name, rng):
    layer = nn.SoftmaxTree(1, TREES[name]())
    classes, x, firsts = layer.tree.classes, pydl.zeros(8, 1), layer.tree._topology.first_children
    for _ in range(150):
        bias = rng.standard_normal(len(layer.bias)) * rng.choice([0, 1, 50, 1e6, 1e30])
        bias[np.setdiff1d(rng.integers(len(bias), size=len(bias) // 4), firsts - 1)] = -np.inf
        layer.bias.data = pydl.tensor(bias).float()
        is_possible = layer.log_prob(x)[0].isfinite().numpy()
        out = np.setdiff1d(rng.integers(len(classes), size=rng.integers(len(classes))), is_possible.argmax())
        is_possible[out] = False
        options = {
            "temperature": rng.choice([1e-20, 0.01, 0.8, 1, 3, 1e40]),
            "top_p": rng.choice([1e-9, 0.5, 0.999, 1]),
        }
        drawn = layer.sample(x, **options, exclude=pydl.tensor(classes[out]))
        assert np.isin(drawn.numpy(), classes[is_possible]).all()


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 2, "top_p": 0.5}], ids=str)
def test_no_rows(options):
    layer, x = nn.SoftmaxTree(2, TREES["huffman"]()), pydl.ones(0, 2)
    for exclude in (pydl.tensor([1]), pydl.zeros(0, 3).long()):
        assert layer.sample(x, **options, exclude=exclude).shape == (0,)
        assert sample_columns(x, **options, exclude=exclude).shape == (0,)


def test_a_very_deep_tree():
    depth = 20_000
    layer = nn.SoftmaxTree(1, Tree.from_hierarchy({-i - 1: [-i - 2] for i in range(depth)}, -1), ignore_index=7)
    assert layer.sample(pydl.ones(1), 0.5, top_p=0.5).item() == -depth - 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"temperature": -1}, ValueError, "`temperature` must be finite"),
        ({"temperature": "hot"}, TypeError, "`temperature`"),
        ({"top_k": 0}, ValueError, "`top_k` must be at least 1"),
        ({"top_k": 1.5}, TypeError, "`top_k` must be an integer"),
        ({"top_p": 0}, ValueError, "`top_p` must be above 0"),
        ({"top_p": np.nan}, ValueError, "`top_p`"),
        ({"exclude": [1]}, TypeError, "`exclude` must be a Tensor"),
        ({"exclude": pydl.tensor([[1]])}, RuntimeError, r"needs \(2, M\), or \(M,\)"),
        ({"exclude": pydl.tensor([99])}, IndexError, "the excluded class 99"),
    ],
)
def test_wrong_options_are_refused(options, error, message):
    layer, x = nn.SoftmaxTree(2, TREES["flat"]()), pydl.ones(2, 2)
    with pytest.raises(error, match=message):
        layer.sample(x, **options)
    with pytest.raises(error, match=message):
        sample_columns(layer.log_prob(x), **options)
