"""A layer that reads data beside a state: backward leaves out the data's columns only where nobody could tell."""

import contextlib

import numpy as np
import pytest

import pydl
from pydl.nn import functional as F
from support.checks import assert_close
from support.layouts import LAYOUTS, laid_out

ROWS, OUTPUTS = 7, 5
LAYERS = {"linear": F.linear, "matmul": lambda joined, weight: joined @ weight.T}


class Case:
    def __init__(self, widths=(3, 20), tracked=(1,), dtype=np.float32):
        rng = np.random.default_rng(0)
        self.parts = [
            pydl.tensor(rng.standard_normal((ROWS, width), dtype), requires_grad=index in tracked)
            for index, width in enumerate(widths)
        ]
        weight, self.seed = rng.standard_normal((OUTPUTS, sum(widths)), dtype), rng.random((ROWS, OUTPUTS), dtype)
        self.weight, self.joined = pydl.tensor(weight, requires_grad=True), pydl.cat(self.parts, 1)
        self.joined_grad = self.seed.astype(np.float64) @ weight
        self.part_grads = np.split(self.joined_grad, np.cumsum(widths)[:-1], 1)

    def loss(self, layer=F.linear, weight=None):
        return (layer(self.joined, self.weight if weight is None else weight) * pydl.tensor(self.seed)).sum()

    def check(self, times=1, plus=0):
        for part, grad in zip(self.parts, self.part_grads, strict=True):
            if part.requires_grad:
                assert_close(part.grad, times * grad + plus)
            else:
                assert part.grad is None


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tracked", [(0,), (1,), (2,), (3,), (0, 3)])
def test_each_part_gets_its_own_columns(layer, dtype, tracked):
    case = Case((3, 0, 20, 1), tracked, dtype)
    case.loss(LAYERS[layer]).backward()
    case.check()
    assert_close(case.weight.grad, case.seed.T.astype(np.float64) @ case.joined.detach().numpy())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_weight_may_have_any_layout(layout):
    case = Case((3, 20, 2))
    case.loss(weight=pydl.from_numpy(laid_out(case.weight.detach().numpy(), layout))).backward()
    case.check()


def test_a_part_of_a_narrower_dtype_gets_a_gradient_of_its_own_dtype():
    state, weight = pydl.ones(2, 3, requires_grad=True), pydl.arange(8, dtype=pydl.float64).reshape(2, 4)
    F.linear(pydl.cat([pydl.ones(2, 1, dtype=pydl.float64), state], 1), weight).sum().backward()
    assert state.grad.dtype == pydl.float32
    assert state.grad.tolist() == [[6, 8, 10]] * 2


def test_a_retained_gradient_is_whole():
    case = Case()
    loss = case.loss()
    case.joined.retain_grad()
    loss.backward()
    assert_close(case.joined.grad, case.joined_grad)
    case.check()


def test_a_gradient_that_is_asked_for_is_whole():
    case = Case()
    whole, part = pydl.autograd.grad(case.loss(), [case.joined, case.parts[1]])
    assert_close(whole, case.joined_grad)
    assert_close(part, case.part_grads[1])


def test_a_hook_sees_the_whole_gradient_and_may_change_it():
    case, seen = Case(), []
    loss = case.loss()
    case.joined.register_hook(lambda grad: seen.append(grad.clone()) or 3 * grad)
    loss.backward()
    assert_close(seen[0], case.joined_grad)
    case.check(times=3)


def test_a_weight_that_its_own_hook_overwrites_is_read_first():
    case = Case()
    weight = case.weight * 1
    weight.register_hook(lambda grad: weight.detach().numpy().fill(np.nan))
    case.loss(weight=weight).backward()
    case.check()


@pytest.mark.parametrize("is_layer_first", [False, True])
def test_other_uses_of_the_joined_tensor_add_up(is_layer_first):
    case = Case()
    terms = [case.loss(), case.loss(), case.joined.sum()]
    sum(terms if is_layer_first else terms[::-1]).backward()
    case.check(times=2, plus=1)


def test_a_write_to_the_joined_tensor_is_followed():
    case = Case()
    case.joined.mul_(2)
    case.loss().backward()
    case.check(times=2)


def test_a_retained_graph_runs_again():
    case = Case()
    loss = case.loss()
    loss.backward(retain_graph=True)
    loss.backward()
    case.check(times=2)


@pytest.mark.parametrize("watch", [contextlib.nullcontext, pydl.autograd.detect_anomaly, pydl.profile])
def test_a_loop_agrees_with_finite_differences(watch):
    rng = np.random.default_rng(0)
    inputs = pydl.tensor(rng.standard_normal((6, 2, 3)))
    state, weight = [pydl.tensor(rng.standard_normal(shape), requires_grad=True) for shape in [(2, 4), (4, 7)]]

    def last_state(state, weight):
        for x in inputs:
            state = state + F.linear(pydl.cat([x, state], 1), weight).tanh()
        return state

    with watch():
        assert pydl.autograd.gradcheck(last_state, (state, weight))
