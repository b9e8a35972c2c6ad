"""What a graph cannot reproduce is named in an error."""

import copy
import math
from functools import partial

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.errors import UnsupportedError
from pydl.nn import functional as F
from support.graphs import Wrapped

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


def into_lent_memory(x):
    array = np.zeros(4, np.float32)
    pydl.from_numpy(array).add_(x[0])
    return x + array


def through_einsum(x):
    y = x * 1
    pydl.einsum("ij->ji", y).add_(1)
    return y


def through_an_older_view(x):
    y = x * 1
    row = y[0]
    y.transpose_(0, 1)
    row.add_(1)
    return y


def with_a_fallback(x):
    try:
        return x.view(-1, 8)
    except RuntimeError:
        return x


def read_after_a_write(read, x):
    y = pydl.zeros(2)
    part, alias = y[:1], y.data
    alias[0] = x[0, 0]
    read(part)
    return x


READERS = [float, bool, np.asarray, lambda y: y.tolist(), lambda y: copy.deepcopy(y).item(), lambda y: 0 in y]
REFUSED = [
    (into_lent_memory, "`add_` writes to the memory of a NumPy array"),
    (through_einsum, "in-place write to another view"),
    (through_an_older_view, "in-place write to another view"),
    (with_a_fallback, "catches an error.*view"),
    (nn.LSTM(4, 3, layer_norm=True), "LSTM with `layer_norm`"),
    (lambda x: x.diag(), "in `diag` at .*test_refusals.py"),
    (lambda x: x.sigmoid().bernoulli(), "`bernoulli` draws random"),
    (lambda x: x * (x.size(0) & 1), "`batch` is free"),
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
    (into_a_real_tensor, "writes to a tensor from outside the model"),
    (lambda x: OUTSIDE.add_(1), "writes to a tensor from outside the model"),
    (lambda x: pydl.Tensor.numpy(x), "not an op"),
    *[(partial(read_after_a_write, reader), "depends on the inputs") for reader in READERS],
    (lambda x: x * len(x), r"`batch` is free. Write `x.size\(0\)`"),
    (lambda x: x[: min(x.size(0), 2)], "depends on whether `batch > 2`.*pydl.sym_min"),
    (lambda x: x * max(x.size(0) / 2, 1), "is free.*sym_max"),
    (lambda x: x if x.size(0) > 2 else -x, "depends on whether `batch > 2`"),
    (lambda x: x if x.size(0) == 3 else -x, "depends on whether `batch == 3`"),
    (lambda x: x if x.size(0) % 2 else -x, "depends on whether"),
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
    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(UnsupportedError, match=message):
        pydl.onnx.export(Wrapped(function), (x,), tmp_path / "model.onnx", dynamic_shapes=[{0: "batch"}])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert pydl.get_rng_state().equal(random_state)


def test_a_quantised_model_is_refused():
    with pytest.raises(UnsupportedError, match="quantised model has no ONNX form"):
        pydl.onnx.export(pydl.quantize(nn.Linear(32, 32)), (pydl.ones(1, 32),))


def test_a_product_with_a_constant_sparse_matrix():
    matrix = pydl.eye(2).to_sparse()
    with pytest.raises(UnsupportedError, match="sparse matrix"):
        pydl.onnx.export(Wrapped(lambda x: pydl.sparse.mm(matrix, x)), (pydl.ones(2, 2),))
