import copy
import math

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.nn import utils
from support.checks import as_array, assert_close


def with_gradients(ids):
    model = nn.Sequential(nn.Embedding(3, 4, sparse=True), nn.Linear(4, 2))
    (model(pydl.tensor(ids)) * 5).pow(2).sum().backward()
    return model


def flat_gradient(model):
    return np.concatenate([as_array(parameter.grad).ravel() for parameter in model.parameters()]).astype(float)


@pytest.mark.parametrize("ids", [[1, 1], [2, 0, 1, 2]])
@pytest.mark.parametrize("order", [1, 2, 3.5, 0.5, "inf", -1, -math.inf])
def test_clipping_by_norm(order, ids):
    model = with_gradients(ids)
    before = flat_gradient(model)
    with np.errstate(divide="ignore"):
        norm = np.linalg.norm(before, float(order))
    assert_close(utils.get_total_norm([each.grad for each in model.parameters()], order), norm)
    assert_close(utils.clip_grad_norm_(model.parameters(), 2 * norm + 1, order), norm)
    assert (flat_gradient(model) == before).all()
    if norm:
        utils.clip_grad_norm_(model.parameters(), norm / 2, order)
        utils.clip_grads_with_norm_(model.parameters(), 1, pydl.tensor(4.0))
        assert_close(flat_gradient(model), before / 8 * norm / (norm + 1e-6), 1e-5)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("order", [1, 2, 3, math.inf])
def test_a_non_finite_norm_can_be_an_error(order, bad):
    model = with_gradients([1])
    model[1].bias.grad[1] = bad
    before = flat_gradient(model)
    with pytest.raises(RuntimeError, match="non-finite"):
        utils.clip_grad_norm_(model.parameters(), 1, order, error_if_nonfinite=True)
    np.testing.assert_array_equal(flat_gradient(model), before)


def test_clipping_by_value():
    model = with_gradients([1, 1])
    before = flat_gradient(model)
    utils.clip_grad_value_(model.parameters(), 0.5)
    assert flat_gradient(model).tolist() == before.clip(-0.5, 0.5).tolist() != before.tolist()


def test_parameters_as_a_vector():
    layer, vector = nn.Linear(2, 2), pydl.arange(6.0)
    utils.vector_to_parameters(vector, layer.parameters())
    vector.zero_()
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1], [2, 3]], [4, 5])
    utils.parameters_to_vector(layer.parameters()).pow(2).sum().backward()
    assert flat_gradient(layer).tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("dim", [0, 1, None])
def test_weight_norm_splits_length_from_direction(dim):
    layer, x = nn.Linear(4, 3, bias=False), pydl.randn(2, 4)
    expected = layer(x).detach()
    layer = copy.deepcopy(utils.weight_norm(layer, dim=dim))
    assert list(layer.state_dict()) == ["weight_g", "weight_v"]
    assert layer.weight_g.shape == {0: (3, 1), 1: (1, 4), None: ()}[dim]
    layer.weight_v.data *= 7
    layer.weight_g.data *= 2
    assert_close(layer(x), 2 * expected)
    assert_close(utils.remove_weight_norm(layer)(x), 2 * expected)
    assert list(layer.state_dict()) == ["weight"]


def test_spectral_norm_converges_in_training_mode_only():
    layer, x = utils.spectral_norm(nn.Linear(4, 3), n_power_iterations=40), pydl.randn(2, 4)
    start = layer.weight_u.tolist()
    layer.eval()(x)
    assert layer.weight_u.tolist() == start
    (layer.train()(x) - layer(-x)).sum().backward()
    assert np.linalg.norm(as_array(utils.remove_spectral_norm(layer).weight), 2) == pytest.approx(1, abs=1e-4)
    assert sorted(layer.state_dict()) == ["bias", "weight"]


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda nn: nn.Linear(4, 3), "weight"),
        (lambda nn: nn.ConvTranspose1d(5, 2, 3), "weight"),
        (lambda nn: nn.GRU(4, 3), "weight_hh_l0"),
    ],
)
def test_normalised_layers_agree_with_pytorch(torch, rng, norm, build, name):
    libs, x, results = (pydl, torch), rng.standard_normal((2, 5, 4)), []
    ours, theirs = layers = [getattr(lib.nn.utils, norm)(build(lib.nn).double(), name) for lib in libs]
    ours.load_state_dict({key: pydl.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    for lib, layer in zip(libs, layers, strict=True):
        output = layer(lib.tensor(x))[0]
        output.tanh().sum().backward()
        results.append([output.detach(), *(parameter.grad for parameter in layer.parameters())])
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected, 1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: utils.clip_grad_norm_(layer, 1), "not of Linear"),
        (lambda layer: utils.clip_grad_norm_(layer.parameters(), -1), "`max_norm`"),
        (lambda layer: utils.clip_grad_norm_(layer.parameters(), 1, "fro"), "`norm_type`"),
        (lambda layer: utils.clip_grad_value_(layer.parameters(), math.nan), "`clip_value`"),
        (lambda layer: utils.vector_to_parameters(pydl.ones(7), layer.parameters()), r"must have \(6,\)"),
        (lambda layer: utils.weight_norm(utils.weight_norm(layer)), "already"),
        (lambda layer: utils.weight_norm(layer, dim=2), "`dim`"),
        (lambda layer: utils.remove_weight_norm(utils.spectral_norm(layer)), "not normalised"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(pydl.PydlError, match=message):
        call(nn.Linear(2, 2))
