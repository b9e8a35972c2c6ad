"""Ops that users write in Python."""

import numpy as np
import pytest

import pydl
from pydl.autograd import Function
from support.checks import assert_matches_twin


class ProductAndSum(Function):
    @staticmethod
    def forward(ctx, x, scale, y):
        ctx.save_for_backward(x, y)
        ctx.scale = scale
        return scale * x * y, (x > y).sum(), x + y

    @staticmethod
    def backward(ctx, product_grad, _, sum_grad):
        x, y = ctx.saved_tensors
        product_grad *= ctx.scale
        return product_grad * y + sum_grad, None, product_grad * x + sum_grad


def with_backward(backward):
    return type("Custom", (Function,), {"forward": lambda ctx, x: x * 1, "backward": backward}).apply


@pytest.mark.parametrize("used", [slice(0, 3, 2), slice(0, 1), slice(2, 3)])
def test_several_outputs_of_which_some_are_used(rng, used):
    assert_matches_twin(
        lambda x, y: ProductAndSum.apply(x, 3, y)[used],
        lambda x, y: (3 * x * y, None, x + y)[used],
        rng.standard_normal((3, 4)),
        rng.standard_normal(4),
    )


class Reverse(Function):
    @staticmethod
    def forward(x, scale=2):
        return x.view_as(x), x > 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx, grad, mask_grad):
        assert ctx.saved_tensors[0].requires_grad
        assert mask_grad.tolist() == [False]
        return -grad, None


def test_a_result_that_is_the_input_can_be_written_to():
    x = pydl.ones(1, requires_grad=True)
    Reverse.apply(x)[0].mul_(3).backward()
    assert (x.item(), x.grad.item()) == (1, -3)


def test_an_output_can_be_marked_non_differentiable():
    class Twice(Function):
        @staticmethod
        def forward(ctx, x):
            results = x * 2, x * 3
            ctx.mark_non_differentiable(results[1])
            return results

    assert [result.requires_grad for result in Twice.apply(pydl.ones(1, requires_grad=True))] == [True, False]


def test_a_write_to_a_saved_tensor_is_caught():
    x, y = pydl.ones(1, requires_grad=True), pydl.ones(1)
    product = ProductAndSum.apply(x, 1, y)[0]
    y += 1
    with pytest.raises(pydl.errors.AutogradError, match="ProductAndSum needs"):
        product.backward()


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, grad: pydl.ones(5), pydl.PydlError, r"Custom gave a gradient of shape \(5,\)"),
        (lambda ctx, grad: (grad, grad), pydl.PydlError, "2 gradients for 1 inputs"),
        (lambda ctx, grad: 1.0, pydl.PydlError, "must be a Tensor"),
        (lambda ctx, grad: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_failing_rule_changes_no_gradient(backward, error, message):
    x, y = pydl.ones(2, requires_grad=True), pydl.ones(2, requires_grad=True)
    with pytest.raises(error, match=message):
        (with_backward(backward)(x) + y).sum().backward()
    assert (x.grad, y.grad, pydl.is_grad_enabled()) == (None, None, True)


def test_a_rule_may_be_written_in_numpy():
    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return pydl.from_numpy(np.sin(x.numpy()))

        @staticmethod
        def backward(ctx, grad):
            return grad * pydl.from_numpy(np.cos(np.asarray(ctx.saved_tensors[0])))

    x = pydl.randn(3, dtype=pydl.float64, requires_grad=True)
    assert pydl.autograd.gradcheck(Sine.apply, (x,))
    with pytest.raises(pydl.errors.AutogradError, match="detach"):
        x.numpy()


@pytest.mark.parametrize("call", [ProductAndSum, ProductAndSum()])
def test_a_call_without_apply_names_it(call):
    with pytest.raises(pydl.errors.AutogradError, match=r"ProductAndSum\.apply"):
        call(pydl.ones(1), 1, pydl.ones(1))
