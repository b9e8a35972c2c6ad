"""What a graph cannot reproduce is named in an error, and an export leaves no trace."""

import copy
import math
import sys
import threading

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.errors import UnsupportedError
from pydl.nn import functional as F
from pydl.onnx import TrainingMode
from support.graphs import Wrapped, assert_exports

pytestmark = pytest.mark.onnx

OUTSIDE = pydl.ones(10)


class ThroughNumpy(pydl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return pydl.from_numpy(np.tanh(x.numpy()))


def caught(x):
    try:
        return x * x.max().item()
    except Exception:
        return x


def through_a_transpose(x):
    y = x * 1
    y.t().add_(1)
    return y


def into_a_real_tensor(x):
    y = pydl.Tensor(3, 4)
    y[0] = x[0]
    return y


def into_an_array(x):
    y = np.zeros((3, 4), np.float32)
    y[:] = x
    return pydl.from_numpy(y)


REFUSED = [
    (ThroughNumpy.apply, "`numpy`.*inside the Function ThroughNumpy"),
    (lambda x: x * x.sum().item(), "`item`.*test_refusals.py"),
    (lambda x: pydl.tensor(x.tolist()), "`tolist`"),
    (lambda x: x * float(x[0, 0]), "`float`"),
    (lambda x: x * int(x.argmax()), "`int`"),
    (lambda x: [x, -x][x.argmax() % 2], "`index`"),
    (lambda x: pydl.as_tensor(np.asarray(x)), "`numpy`"),
    (into_an_array, "`numpy`"),
    (lambda x: x if x.sum() > 0 else -x, "a condition on a tensor"),
    (lambda x: x * pydl.equal(x, x * 2), "`equal`"),
    (caught, "`item`"),
    (lambda x: x.lgamma(), "`lgamma`"),
    (lambda x: pydl.special.erfcx(x), "`erfcx`"),
    (lambda x: x.unique(), "`unique`"),
    (lambda x: x + pydl.randn(4), "`randn` draws random"),
    (lambda x: x + pydl.zeros(4).normal_(), "`normal_` draws random"),
    (lambda x: F.dropout(x, 0.5), "`dropout`"),
    (lambda x: F.one_hot(x.argmax(1)), "`one_hot`"),
    (through_a_transpose, "in-place write to another view"),
    (into_a_real_tensor, "cannot be traced"),
    (lambda x: OUTSIDE[: x.size(0)], "`batch` is free"),
    (lambda x: x if x.size(0) > 2 else -x, "depends on whether `batch > 2`"),
    (lambda x: x if x.size(0) == 3 else -x, "depends on whether `batch == 3`"),
    (lambda x: x if len(x) % 2 else -x, "depends on whether"),
    (lambda x: x * (x.size(0) in {3, 5}), "`batch` is free"),
    (lambda x: x * (x.size(0) == 3.0), "`batch` is free"),
    (lambda x: x * (x.size(0) == np.int64(3)), "`batch|depends on whether"),
    (lambda x: sum(x[row] for row in range(x.size(0))), "`batch` is free"),
    (lambda x: x / math.sqrt(x.size(0)), "`batch` is free"),
    (lambda x: x * int(x.size(0)), "`batch` is free"),
    (lambda x: x * np.prod(x.shape), "`batch` is free"),
    (lambda x: pydl.stack([row * 2 for row in x]), "`unbind`"),
    (lambda x: x[:, :1].squeeze(), "`squeeze`"),
    (lambda x: "text", "returns a str"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_refused(function, message, tmp_path):
    random_state, x = pydl.get_rng_state(), pydl.arange(12.0).view(3, 4)
    with pytest.raises(UnsupportedError, match=message):
        pydl.onnx.export(Wrapped(function), (x,), tmp_path / "model.onnx", dynamic_shapes=[{0: "batch"}])
    assert not list(tmp_path.iterdir())
    assert pydl.get_rng_state().equal(random_state)


class Stateful(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.register_buffer("total", pydl.zeros(4))
        self.hidden, self.update = [pydl.zeros(4)], update

    def forward(self, x):
        self.update(self, x)
        return x + self.total + self.hidden[0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Stateful(lambda self, x: self.total.add_(1)), "`add_` writes to the model's `total`"),
        (Stateful(lambda self, x: self.total[:2].copy_(x[0, :2])), "`copy_` writes to the model's `total`"),
        (Stateful(lambda self, x: setattr(self, "total", self.total + 1)), "carries `total`"),
        (Stateful(lambda self, x: self.hidden.append(self.hidden.pop() + x[0])), "carries `hidden`"),
        (Stateful(lambda self, x: setattr(self, "last", x + getattr(self, "last", 0))), "carries `last`"),
        (nn.LSTM(4, 3, layer_norm=True), "LSTM with `layer_norm`"),
        (nn.GRU(4, 3, 2, dropout=0.5), "GRU has `dropout`"),
        (nn.BatchNorm1d(4), "`batch_norm` is in training mode"),
        (nn.TransformerEncoderLayer(4, 2, 8), "`dropout`"),
    ],
)
def test_refused_layer(model, message):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(UnsupportedError, match=message):
        pydl.onnx.export(model, (pydl.ones(3, 4),), training=TrainingMode.PRESERVE)
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())


def test_the_model_and_the_inputs_stay_as_they_were():
    layers = nn.Embedding(5, 4, max_norm=0.1), nn.BatchNorm1d(4), nn.Dropout().eval(), nn.Dropout()
    model, ids = Wrapped(lambda network, ids: network(ids.add_(1)), nn.Sequential(*layers)), pydl.tensor([0, 2])
    before, random_state = copy.deepcopy(model.state_dict()), pydl.get_rng_state()
    pydl.onnx.export(model, (ids,))
    assert [layer.training for layer in layers] == [True, True, False, True]
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert ids.tolist() == [0, 2]
    assert pydl.get_rng_state().equal(random_state)
    assert pydl.is_grad_enabled()


def test_every_name_is_put_back():
    def names():
        modules = [module for name, module in sys.modules.items() if name.startswith("pydl")]
        return [dict(vars(module)) for module in modules] + [dict(globals()), dict(vars(pydl.Tensor))]

    pydl.onnx.export(nn.Linear(2, 2), (pydl.ones(2),))
    before = names()
    with pytest.raises(UnsupportedError):
        pydl.onnx.export(Stateful(lambda self, x: x.numpy()), (pydl.ones(4),))
    assert all(
        old.keys() == new.keys() and all(old[k] is new[k] for k in old)
        for old, new in zip(before, names(), strict=True)
    )


def test_another_thread_trains_the_model_meanwhile():
    layer, seen = nn.Sequential(nn.Linear(4, 4), nn.Dropout()), []

    def train():
        result = pydl.cat([layer(pydl.ones(50, 4)), pydl.zeros(1, 4)])
        result.sum().backward()
        seen.append((type(result), bool((result[:50] == 0).any()), layer[0].weight.grad is not None))

    def forward(network, x):
        thread = threading.Thread(target=train)
        thread.start()
        thread.join()
        return network(x)

    program = pydl.onnx.export(Wrapped(forward, layer), (pydl.ones(2, 4),))
    assert seen == [(pydl.Tensor, True, True)]
    assert [node.op_type for node in program.model_proto.graph.node] == ["Gemm"]


def test_hooks_are_traced():
    layer = nn.utils.weight_norm(nn.Linear(3, 2))
    layer.register_forward_hook(lambda module, inputs, output: output * 2)
    assert_exports(layer, [{0: "batch"}], (pydl.randn(2, 3),), (pydl.randn(5, 3),))
