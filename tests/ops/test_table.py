"""One row for each differentiable op: its values against NumPy and its gradients against finite differences."""

import numpy as np
import pytest

import pydl
from pydl.nn import functional as F
from reference import activations
from support.checks import assert_matches_twin

MASK = np.array([[True, False, True, True], [False] * 4, [False, True, False, True]])
TARGETS = np.array([3, -100, 0])


def assigned(copy, index, value):
    copy[index] = value
    return copy


def updated_through_views(copy, y):
    row, column = copy[1], copy[:, 2]
    row *= y
    copy += 1
    column[1:] /= y[:2]
    return copy, row * 2, column * 3


def updated_with_itself(copy):
    copy *= copy
    copy -= copy[1] * 2
    copy **= 2
    return copy


# name: (function, its twin or None if the same code runs on arrays, the inputs' shapes). Inputs are in [0.5, 2].
OPS = {
    "add with alpha": (lambda x, y: pydl.add(x, y, alpha=3), lambda x, y: x + 3 * y, (3, 4), (4,)),
    "sub with alpha": (lambda x, y: x.sub(y, alpha=3), lambda x, y: x - 3 * y, (3, 1), (4,)),
    "numbers on either side": (lambda x: (2 - x, 3 / x, x / 4, 5 * x, 1 + x, -x, abs(-x)), None, (3, 4)),
    "pow": (lambda x, y: (x**y, x**2, 2**y, (-x) ** 3), None, (3, 4), (4,)),
    "one input twice": (lambda x: x * x + x / x - x @ x, None, (4, 4)),
    "vector products": (lambda x, y: (x @ y, y @ x.T, y @ y), None, (3, 4), (4,)),
    "matmul batch by matrix": (lambda x, y: x @ y, None, (2, 3, 4), (4, 5)),
    "matmul broadcast": (lambda x, y: x @ y, None, (2, 1, 3, 4), (3, 4, 5)),
    "matmul vector by batch": (lambda x, y: x @ y, None, (4,), (3, 4, 5)),
    "linear of a vector": (F.linear, lambda x, w: w @ x, (4,), (3, 4)),
    "linear of a batch": (F.linear, lambda x, w, b: x @ w.T + b, (2, 3, 4), (5, 4), (5,)),
    "mean": (lambda x: (x.mean(), x.mean(1), x.mean((0, -1))), None, (2, 3, 4)),
    "keepdim": (lambda x: x.sum(1, True) * x.mean(0, True), lambda x: x.sum(1)[:, None] * x.mean(0), (3, 4)),
    "reshape": (lambda x: (x.reshape(4, -1), x.T.reshape(-1), x.flatten()), None, (2, 3, 4)),
    "view": (lambda x: x.contiguous().view(2, 6).view_as(x), lambda x: x, (3, 4)),
    "flatten some": (lambda x: x.flatten(1, 2), lambda x: x.reshape(2, 12, 2), (2, 3, 4, 2)),
    "squeeze": (lambda x: (x.squeeze(), x.squeeze(0)), None, (1, 3, 1)),
    "unsqueeze": (lambda x: x.unsqueeze(-2), lambda x: x[:, None], (3, 4)),
    "permute": (lambda x: x.permute(2, 0, 1), lambda x: x.transpose(2, 0, 1), (2, 3, 4)),
    "transpose": (lambda x: (x.transpose(0, -1), x[0].t()), lambda x: (x.swapaxes(0, 2), x[0].T), (2, 3, 4)),
    "expand": (lambda x: x.expand(2, -1, 4), lambda x: np.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "clone": (pydl.clone, np.copy, (3, 4)),
    "cat": (lambda x, y: pydl.cat([x, y, x], -1), lambda x, y: np.concatenate([x, y, x], -1), (3, 4), (3, 2)),
    "stack": (lambda x, y: pydl.stack([x, y], 1), lambda x, y: np.stack([x, y], 1), (3, 4), (3, 4)),
    "split": (lambda x: x.split([1, 0, 3], 1), lambda x: np.split(x, [1, 1], 1), (3, 4)),
    "chunk with one unused": (lambda x: x.chunk(3)[1:], lambda x: (x[3:6], x[6:]), (7, 2)),
    "unbind": (lambda x: x.unbind(1), lambda x: list(x.T), (3, 4)),
    "iteration": (list, None, (3, 4)),
    "basic index": (lambda x: (x[1], x[:, ::-2], x[None, ..., 2], x[2, 3], x[3:]), None, (3, 4)),
    "index with repeats": (lambda x: (x[[0, 2, 0]], x[[1, 1], [3, 3]], x[:, [[0], [-1]]]), None, (3, 4)),
    "integers before arrays": (lambda x: x[1, :, [2, 0, 2]], lambda x: x[1][:, [2, 0, 2]], (2, 3, 3)),
    "integers before a mask": (lambda x: x[1, :, MASK], lambda x: x[1][:, MASK], (2, 5, 3, 4)),
    "empty ellipsis": (lambda x: x[:, [0, 1], ..., [1, 1]], lambda x: x[:, [0, 1], [1, 1]], (2, 3, 3)),
    "assign after an integer": (
        lambda x, y: assigned(x * 1, np.s_[0, :, [2, 0, 1]], y),
        lambda x, y: assigned(x * 1, np.s_[0, :, [2, 0, 1]], y.T),
        (2, 3, 3),
        (3, 3),
    ),
    "cat with an empty vector": (lambda x, y: pydl.cat([y, x], 1), lambda x, y: x, (3, 4), (0,)),
    "mask": (lambda x: x[MASK], None, (3, 4)),
    "assign a slice": (lambda x, y: assigned(x * 1, np.s_[1:, :2], y), None, (3, 4), (2,)),
    "assign by mask": (lambda x, y: assigned(x * 1, MASK, y), None, (3, 4), (5,)),
    "assign by ids": (lambda x, y: assigned(x * 1, [2, 0], y), None, (3, 4), (2, 4)),
    "assign a number": (lambda x: assigned(x * 1, 1, 7), None, (3, 4)),
    "assign to a constant": (
        lambda x: assigned(x.new_zeros(2, 4), 1, x),
        lambda x: assigned(np.zeros((2, 4)), 1, x),
        (4,),
    ),
    "in place through views": (lambda x, y: updated_through_views(x * 1, y), None, (3, 4), (4,)),
    "in place with itself": (lambda x: updated_with_itself(x * 1), None, (3, 4)),
    "relu in place": (lambda x: F.relu(x - 1, inplace=True), lambda x: activations.relu(x - 1), (3, 4)),
    "softmax of a scalar": (lambda x: x.softmax(0), np.ones_like, ()),
    "cross_entropy mean": (
        lambda x: F.cross_entropy(x, pydl.from_numpy(TARGETS)),
        lambda x: activations.cross_entropy(x, TARGETS).sum() / 2,
        (3, 4),
    ),
    "cross_entropy sum": (
        lambda x: pydl.nn.CrossEntropyLoss(ignore_index=0, reduction="sum")(x, pydl.tensor([3, 1, 0])),
        lambda x: activations.cross_entropy(x, np.array([3, 1, 0]), 0).sum(),
        (3, 4),
    ),
    "cross_entropy of one": (
        lambda x: F.cross_entropy(x, pydl.tensor(2)),
        lambda x: -activations.log_softmax(x)[2],
        (4,),
    ),
}


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "every_other"])
@pytest.mark.parametrize("name", OPS)
def test_op(rng, name, layout):
    function, twin, *shapes = OPS[name]
    assert_matches_twin(function, twin or function, *(rng.uniform(0.5, 2, shape) for shape in shapes), layouts=[layout])


@pytest.mark.parametrize(
    "wrong",
    [lambda x: x * x + 1e-3, lambda x: x * x.detach(), lambda x: pydl.cat([x[:-1] * x[:-1], (x * x)[-1:].detach()])],
)
def test_the_check_catches_a_wrong_value_or_gradient(rng, wrong):
    with pytest.raises(AssertionError):
        assert_matches_twin(wrong, np.square, rng.uniform(0.5, 2, 1000))
