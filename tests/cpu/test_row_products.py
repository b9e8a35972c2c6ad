"""The gradient of a weight that a loop uses many times, part of which an idle thread sums."""

import numpy as np
import pytest

import pydl
from pydl.nn import functional as F
from support.checks import assert_close

pytestmark = pytest.mark.usefixtures("isa", "threads")


def uses(rng, batches, width, height, dtype="f4"):
    """The inputs and output gradients of each use, and the weight's gradient."""
    inputs = [rng.standard_normal((batch, width)).astype(dtype) for batch in batches]
    grads = [rng.standard_normal((batch, height)).astype(dtype) for batch in batches]
    return inputs, grads, np.concatenate(grads).astype("f8").T @ np.concatenate(inputs).astype("f8")


def loss_of(outputs, grads):
    return sum((output * pydl.from_numpy(grad)).sum() for output, grad in zip(outputs, grads, strict=True))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("batches", "width", "height"),
    [([1] * 300, 5, 3), ([16] * 30, 128, 64), ([3, 0, 31, 700, 40, 7] * 4, 17, 33), ([50] * 24, 200, 190)],
)
def test_the_sum_over_all_uses(rng, batches, width, height, dtype):
    inputs, grads, expected = uses(rng, batches, width, height, dtype)
    weight = pydl.from_numpy(np.zeros((height, width), dtype)).requires_grad_()
    loss_of([F.linear(pydl.tensor(x), weight) for x in inputs], grads).backward()
    assert_close(weight.grad / len(batches), expected / len(batches))


def test_more_weights_than_can_wait_for_a_thread(rng):
    inputs, grads, expected = uses(rng, [8] * 40, 9, 6)
    weights = [pydl.zeros(9, 6, requires_grad=True) for _ in range(12)]
    loss_of([sum(pydl.tensor(x) @ weight for weight in weights) for x in inputs], grads).backward()
    for weight in weights:
        assert_close(weight.grad / 40, expected.T / 40)


def test_a_hook_may_overwrite_an_input_whose_rule_has_run(rng):
    inputs, grads, expected = uses(rng, [8] * 40, 9, 6)
    weight, tensors = pydl.zeros(6, 9, requires_grad=True), [pydl.tensor(x, requires_grad=True) * 1 for x in inputs]
    for tensor in tensors:
        values = tensor.detach().numpy()
        tensor.register_hook(lambda _, values=values: values.fill(np.nan))
    loss_of([F.linear(tensor, weight) for tensor in tensors], grads).backward()
    assert_close(weight.grad / 40, expected / 40)


def test_a_backward_that_fails_half_way_can_be_run_again(rng):
    inputs, grads, expected = uses(rng, [16] * 40, 64, 64)
    weight = pydl.zeros(64, 64, requires_grad=True)
    outputs = [F.linear(pydl.tensor(x), weight) for x in inputs]
    loss, handle = loss_of(outputs, grads), outputs[20].register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss.backward(retain_graph=True)
    handle.remove()
    loss.backward()
    assert_close(weight.grad / 40, expected / 40)
