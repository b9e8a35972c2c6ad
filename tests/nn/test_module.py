import copy

import numpy as np
import pytest

import pydl
from pydl import nn
from reference import activations
from support.checks import assert_close


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.body = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Dropout())
        self.out = nn.Linear(3, 5)
        self.out.weight = self.embed.weight
        self.register_buffer("count", pydl.tensor(0))
        self.register_buffer("cache", pydl.zeros(1), persistent=False)


def test_names():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["embed.weight", "body.0.weight", "out.bias"]
    assert list(model.state_dict()) == ["count", "embed.weight", "body.0.weight", "out.weight", "out.bias"]
    assert [name for name, _ in model.named_modules()] == ["", "embed", "body", "body.0", "body.1", "out"]
    assert [name for name, _ in model.named_buffers()] == ["count", "cache"]


def test_members_can_be_replaced_and_removed():
    model = Tied()
    model.out.bias = None
    model.count = pydl.tensor(4)
    del model.body
    assert list(model.state_dict()) == ["count", "embed.weight", "out.weight"]
    assert model.state_dict()["count"].item() == 4
    with pytest.raises(TypeError, match="must be a Parameter"):
        model.out.weight = pydl.ones(5, 3)


def test_a_buffer_cannot_take_a_parameters_name():
    with pytest.raises(pydl.PydlError, match="already has"):
        nn.Linear(1, 1).register_buffer("weight", pydl.ones(1))


def test_a_plain_dict_of_parameters_is_sorted():
    assert list(nn.ParameterDict({"b": nn.Parameter(), "a": nn.Parameter()})) == ["a", "b"]


def test_a_deep_copy_is_separate_and_stays_tied():
    model = Tied()
    twin = copy.deepcopy(model)
    nn.init.zeros_(model.embed.weight)
    assert twin.out.weight is twin.embed.weight is next(twin.parameters())
    assert twin.out.weight.all()


def test_modes_and_dtypes_reach_every_member():
    model = Tied()
    weight = model.embed.weight
    model.eval().double().requires_grad_(False)
    assert not any(module.training for module in model.modules())
    assert {(parameter.dtype, parameter.requires_grad) for parameter in model.parameters()} == {(pydl.float64, False)}
    assert (model.count.dtype, model.cache.dtype, model.embed.weight is weight) == (pydl.int64, pydl.float64, True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("out.bias"), r"Missing keys: \['out.bias'\]"),
        (lambda state: state.update(extra=pydl.ones(1)), r"Unexpected keys: \['extra'\]"),
        (lambda state: state.update({"out.bias": pydl.ones(1)}), "size mismatch for `out.bias`"),
        (lambda state: state.update({"out.bias": [0] * 5}), "must be a Tensor"),
    ],
)
def test_a_refused_state_changes_nothing(damage, message):
    model, state = Tied(), Tied().state_dict()
    before = model.embed.weight.tolist()
    damage(state)
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state)
    assert model.embed.weight.tolist() == before


def test_a_loose_load_reports_the_keys():
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": pydl.ones(1), "other": pydl.ones(1)}, strict=False) == (["weight"], ["other"])
    assert layer.bias.item() == 1


def test_forgetting_the_base_constructor():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(pydl.PydlError, match=r"super\(\).__init__\(\)"):
        Forgetful()


@pytest.mark.parametrize(
    ("container", "make"),
    [(nn.ModuleList, nn.ReLU), (lambda items: nn.Sequential(*items), nn.ReLU), (nn.ParameterList, nn.Parameter)],
)
def test_lists(container, make):
    a, b, c, d = (make() for _ in range(4))
    items = container([a, b]).append(c)
    items.insert(0, d)
    del items[1]
    items[-1] = a
    assert list(map(id, items)) == [id(d), id(b), id(a)]
    assert list(map(id, items[1:])) == [id(b), id(a)]
    assert [name for name, _ in (*items.named_children(), *items.named_parameters())] == ["0", "1", "2"]
    with pytest.raises(IndexError):
        items[3]


@pytest.mark.parametrize(("container", "make"), [(nn.ModuleDict, nn.ReLU), (nn.ParameterDict, nn.Parameter)])
def test_dicts(container, make):
    items = container({"b": make(), "a": make()})
    items["c"] = last = make()
    del items["b"]
    assert list(items) == [name for name, _ in (*items.named_children(), *items.named_parameters())] == ["a", "c"]
    assert items["c"] is items.c is last


def test_sequential_applies_its_layers_in_order(rng):
    x = rng.standard_normal((2, 3))
    model = nn.Sequential(nn.Tanh(), nn.Identity(), nn.ReLU(), nn.Softmax(0), nn.Sigmoid(), nn.LogSoftmax(1))
    expected = activations.log_softmax(activations.sigmoid(activations.softmax(activations.relu(np.tanh(x)), 0)), 1)
    assert_close(model(pydl.from_numpy(x)), expected)


@pytest.mark.parametrize("make", [lambda: nn.Linear(400, 400), lambda: nn.LSTM(3, 400), lambda: nn.GRU(3, 400)])
def test_first_weights_are_uniform_within_the_bound(make):
    for parameter in make().parameters():
        assert 0.048 < abs(parameter.detach().numpy()).max() <= 0.05


def test_repr():
    assert repr(nn.Sequential(nn.GRU(2, 3, 2), nn.Sequential(nn.Embedding(4, 2, sparse=True)))).splitlines() == [
        "Sequential(",
        "  (0): GRU(2, 3, num_layers=2)",
        "  (1): Sequential(",
        "    (0): Embedding(4, 2, sparse=True)",
        "  )",
        ")",
    ]
