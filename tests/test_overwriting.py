"""Backward writes over gradients and logits that nothing else can reach, and over no others."""

import numpy as np
import pytest
from scipy.special import softmax

import pydl
from pydl._core.cpu import memory
from pydl.nn import functional as F
from support.checks import assert_close

SHAPE = (150, 131)  # Small arrays are never overwritten.
HOLDERS = {
    "tensor": lambda tensor: tensor,
    "detached": lambda tensor: tensor.detach(),
    "view": lambda tensor: tensor[1:].T,
    "array": lambda tensor: tensor.detach().numpy(),
    "dlpack": lambda tensor: np.from_dlpack(tensor.detach()),
}
OPS = {
    "relu": (F.relu, lambda x: x > 0),
    "tanh": (pydl.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "scaled": (lambda x: 3 * x, lambda x: 3),
    "squared": (lambda x: x * x, lambda x: 2 * x),
}


@pytest.fixture
def x(rng):
    return pydl.tensor(rng.standard_normal(SHAPE, np.float32), requires_grad=True)


@pytest.fixture
def seed(rng):
    return rng.standard_normal(SHAPE, np.float32)


@pytest.fixture
def targets(rng):
    return pydl.tensor(rng.integers(0, SHAPE[1], SHAPE[0]))


def values_of(tensor):
    return np.array(tensor.tolist())


def loss_grad(logits, targets):
    return (softmax(logits, 1) - np.eye(SHAPE[1])[targets.numpy()]) / SHAPE[0]


def arrays_made_by(action):
    before = memory.allocated_bytes()
    action()
    return (memory.allocated_bytes() - before) // (4 * SHAPE[0] * SHAPE[1])


def test_a_chain_of_activations_makes_one_gradient(x, seed):
    y = F.relu(2 * x).tanh()
    assert arrays_made_by(lambda: y.backward(pydl.from_numpy(seed))) == 1
    assert_close(x.grad, seed * (1 - values_of(y) ** 2) * (values_of(x) > 0) * 2)


@pytest.mark.usefixtures("isa", "threads")
def test_spent_logits_become_their_own_gradient(x, targets):
    targets[::7] = -100
    loss = F.cross_entropy(2 * x, targets, reduction="sum")
    assert arrays_made_by(loss.backward) == 0
    expected = 2 * SHAPE[0] * loss_grad(2 * values_of(x), targets.clamp(min=0))
    expected[::7] = 0
    assert_close(x.grad, expected)


@pytest.mark.parametrize("op", OPS)
def test_the_callers_gradient_is_left_alone(x, seed, op):
    function, slope = OPS[op]
    given = pydl.tensor(seed)
    function(x).backward(given)
    assert np.array_equal(given.numpy(), seed)
    assert_close(x.grad, seed * slope(values_of(x)))


@pytest.mark.parametrize("op", OPS)
def test_branches_that_share_a_gradient_each_get_it(x, seed, op):
    function, slope = OPS[op]
    ((function(x) + function(-x) + x) * pydl.tensor(seed)).sum().backward()
    assert_close(x.grad, seed * (1 + slope(values_of(x)) * 1.0 - slope(-values_of(x))))


def test_both_factors_of_a_product_get_the_whole_gradient(x, seed):
    other = pydl.tensor(seed[0], requires_grad=True)
    (2 * (x * other)).sum().backward()
    assert_close(x.grad, np.broadcast_to(2 * seed[0], SHAPE))
    assert_close(other.grad, 2 * values_of(x).sum(0))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_gradient_that_a_hook_keeps_is_left_alone(x, seed, holder):
    y, kept = x.tanh(), []
    y.register_hook(lambda grad: kept.append(HOLDERS[holder](grad)))
    (y * pydl.tensor(seed)).sum().backward()
    assert_close(kept[0], HOLDERS[holder](pydl.tensor(seed)))


def test_a_retained_gradient_is_left_alone(x, seed):
    y = x.tanh()
    y.retain_grad()
    (y * pydl.tensor(seed)).sum().backward()
    assert_close(y.grad, seed)


@pytest.mark.parametrize("holder", HOLDERS)
def test_logits_that_are_still_held_are_left_alone(x, targets, holder):
    logits = 2 * x
    loss, held = F.cross_entropy(logits, targets), HOLDERS[holder](logits)
    del logits
    loss.backward()
    assert_close(held, HOLDERS[holder](2 * x))
    assert_close(x.grad, 2 * loss_grad(2 * values_of(x), targets))


def test_logits_that_other_rules_read_are_left_alone(x, targets):
    def two_losses(logits):
        return F.cross_entropy(logits, targets) + F.cross_entropy(logits.reshape(SHAPE), targets.flip(0))

    two_losses(x.tanh()).backward()
    logits = np.tanh(values_of(x))
    assert_close(x.grad, (loss_grad(logits, targets) + loss_grad(logits, targets.flip(0))) * (1 - logits**2))


def test_a_retained_graph_keeps_its_logits(x, targets):
    loss = F.cross_entropy(2 * x, targets)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(x.grad, 4 * loss_grad(2 * values_of(x), targets))
    with pytest.raises(pydl.errors.AutogradError, match="freed"):
        loss.backward()
