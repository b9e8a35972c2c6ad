"""Hooks, autograd.grad, modes and checks. A test that takes `lib` also runs in PyTorch, to confirm what it expects."""

import gc
import weakref

import pytest

import pydl
from pydl.autograd import detect_anomaly, gradcheck
from pydl.errors import AutogradError


def leaf(lib, *values):
    return lib.tensor(values, dtype=lib.float64, requires_grad=True)


def test_hooks_see_the_whole_gradient_and_replace_it_in_order(lib):
    x, seen = leaf(lib, 1, 2), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda grad: seen.append(grad.tolist()))
    y.register_hook(lambda grad: grad + 1)
    y.register_hook(lambda grad: grad * 100).remove()
    x.register_hook(lambda grad: grad * 10)
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.tolist()))
    (y * y + y).sum().backward()
    assert (seen, y.grad.tolist(), y.retains_grad) == ([[5, 9], [120, 200]], [6, 10], True)


def test_a_hook_belongs_to_one_output_and_to_the_value_before_a_write(lib):
    x, seen = leaf(lib, 1, 2), []
    first, second = x.unbind()
    second.register_hook(lambda grad: seen.append(grad.item()))
    y = first + 2 * second
    y.register_hook(lambda grad: seen.append(grad.item()))
    y.retain_grad()
    y.mul_(5).backward()
    assert (seen, y.grad.item()) == ([5, 10], 1)


def test_gradients_that_are_handed_out_share_no_memory():
    a, b, seed = leaf(pydl, 1), leaf(pydl, 1), pydl.ones(1, dtype=pydl.float64)
    y = a + b
    y.retain_grad()
    a.register_hook(lambda grad: grad.mul_(7))
    y.backward(seed)
    y.grad.add_(1)
    assert [each.item() for each in (a.grad, b.grad, y.grad, seed)] == [7, 1, 2, 1]


def test_a_hook_leaves_a_sparse_gradient_sparse():
    table, seen = pydl.nn.Embedding(5, 2, sparse=True), []
    table.weight.register_hook(lambda grad: seen.append(grad.is_sparse))
    table(pydl.tensor([1, 1])).sum().backward()
    assert (seen, table.weight.grad.is_sparse, table.weight.grad.to_dense()[1].tolist()) == ([True], True, [2, 2])


@pytest.mark.parametrize("result", [pydl.ones(3, dtype=pydl.float64), pydl.ones(1), 1.0])
def test_a_bad_hook_changes_no_gradient(result):
    a, b = leaf(pydl, 1), leaf(pydl, 1)
    b.register_hook(lambda grad: result)
    with pytest.raises(pydl.PydlError, match="hook"):
        (a + b).backward()
    assert a.grad is b.grad is None


def test_grad_of_leaves_and_results(lib):
    x, unused = leaf(lib, 1, 2), leaf(lib, 3)
    y = x * 3
    outputs, seeds = [(y * y).sum(), y], [None, lib.ones(2, dtype=lib.float64)]
    grads = lib.autograd.grad(outputs, [y, x, x, unused], seeds, retain_graph=True, allow_unused=True)
    assert [None if grad is None else grad.tolist() for grad in grads] == [[7, 13], [21, 39], [21, 39], None]
    assert lib.autograd.grad(outputs[0], unused, materialize_grads=True)[0].tolist() == [0]
    assert x.grad is None
    with pytest.raises(RuntimeError, match="not have been used"):
        lib.autograd.grad(outputs[0], unused)
    with pytest.raises(RuntimeError, match="require grad"):
        lib.autograd.grad(outputs[0], lib.ones(1))


def test_grad_runs_only_the_rules_that_it_needs(lib):
    x = leaf(lib, 0)
    y = x.exp()
    y.backward()  # Frees what exp saved.
    z = y * y
    assert lib.autograd.grad(z, y)[0].item() == 2
    hidden = x.exp()
    lib.autograd.grad(hidden * hidden, hidden)
    hidden.backward()
    assert x.grad.item() == 2


def test_backward_to_chosen_inputs(lib):
    a, b = leaf(lib, 2), leaf(lib, 3)
    y = a * b
    (y * 2).backward(inputs=[a, y, a], retain_graph=True)
    assert (a.grad.item(), b.grad, y.grad.item()) == (6, None, 2)
    lib.autograd.backward([y], inputs=b)
    assert (a.grad.item(), b.grad.item()) == (6, 2)


def test_inference_mode(lib):
    x = leaf(lib, 1)

    def state():
        return (x * 2).requires_grad, lib.is_inference_mode_enabled()

    assert lib.inference_mode(state)() == lib.inference_mode()(state)() == (False, True)
    with lib.inference_mode():
        with lib.inference_mode(False):
            assert state() == (True, False)
        assert state() == (False, True)
    assert state() == (True, False)


def test_a_function_that_writes_in_place_and_skips_zeros(lib):
    seen = []

    class Scale(lib.autograd.Function):
        @staticmethod
        def forward(x, factor=3):
            return x.mul_(factor), x + 1

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.factor = inputs[1]
            ctx.mark_dirty(inputs[0])
            ctx.set_materialize_grads(False)

        @staticmethod
        @lib.autograd.function.once_differentiable
        def backward(ctx, grad, other):
            seen.append(other)
            return grad * ctx.factor, None

    x = leaf(lib, 2)
    y = x * 1
    assert Scale.apply(y)[0] is y
    y.backward()
    assert (y.item(), x.grad.item(), seen) == (6, 3, [None])


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("slope", [2, 2.1, float("nan")])
def test_gradcheck_tells_right_from_wrong(slope, fast_mode):
    class Square(pydl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0] * pydl.tensor([2, slope], dtype=pydl.float64)

    def function(a, rest, scale):
        return a.argmax(), a.exp(), Square.apply(rest["b"]) * scale

    inputs = leaf(pydl, 1, 2, 3), {"b": leaf(pydl, 4, 5)}, 2
    assert gradcheck(function, inputs, raise_exception=False, fast_mode=fast_mode) == (slope == 2)
    assert (inputs[1]["b"].tolist(), inputs[0].grad) == ([4, 5], None)
    if slope == 2.1 and not fast_mode:
        with pytest.raises(AutogradError, match=r"output 1 at \(1,\) .* input 1 at \(1,\): backward gives 21, .* 20"):
            gradcheck(function, inputs)


def test_gradcheck_notices_a_lost_history():
    assert not gradcheck(lambda x: x.detach() * 2, leaf(pydl, 1), raise_exception=False)
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(lambda x: x, pydl.zeros(1, requires_grad=True))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_first_nan_of_a_forward_pass_is_named(requires_grad):
    x = pydl.tensor([1.0, -1.0], requires_grad=requires_grad)
    with detect_anomaly(), pytest.raises(AutogradError, match="log returned nan values in the forward"):
        (x * 2).log().exp()
    assert not pydl.is_anomaly_enabled()
    assert x.log().isnan().any()


def test_the_first_nan_of_a_backward_pass_is_traced_to_its_line():
    x = leaf(pydl, 0)
    with pydl.autograd.set_detect_anomaly(True):
        loss = (x + 0).sqrt() * 0
        with pytest.raises(AutogradError, match=r"(?s)backward pass of sqrt .* input 0.*loss = \(x \+ 0\)"):
            loss.backward()
    assert x.grad is None


def test_nans_in_data_are_reported_only_once_they_meet_a_gradient():
    data, x = pydl.tensor([1.0, float("nan")]), pydl.ones(1, requires_grad=True)
    with detect_anomaly():
        ((data * 2)[~data.isnan()] * x).backward()
        with pytest.raises(AutogradError, match=r"mul .* input 1 holds"):
            x * data
    assert x.grad.item() == 2


def test_100_000_steps_run_backward_and_are_freed():
    steps, x = 100_000, leaf(pydl, 1)
    state, first_leaf = x, weakref.ref(x)
    for _ in range(steps):
        state = state * 1.00001 + x
    state.backward(retain_graph=True)
    assert x.grad.item() == pytest.approx(1.00001**steps + (1.00001**steps - 1) / 0.00001)
    del x
    assert first_leaf() is not None
    del state
    assert first_leaf() is None


@pytest.mark.parametrize("batches", [[3, 5, 0, 2], [100] * 12, [2, 600, 2], [1]])
def test_a_weight_used_in_a_loop_gets_the_sum_of_its_gradients(batches):
    weight = pydl.randn(4, 3, dtype=pydl.float64, requires_grad=True)
    inputs = [pydl.randn(rows, 3, dtype=pydl.float64) for rows in batches]
    expected = sum(x.sum(0) for x in inputs).expand(4, 3) + 2

    def loss():
        return (weight * 2).sum() + sum(pydl.nn.functional.linear(x, weight).sum() for x in inputs)

    assert pydl.allclose(pydl.autograd.grad(loss(), weight)[0], expected)
    loss().backward()
    assert pydl.allclose(weight.grad, expected)


def test_a_hook_may_overwrite_what_a_finished_rule_has_read():
    layer, first = pydl.nn.Linear(1, 1, bias=False), pydl.ones(1, 1)
    layer.weight.data.fill_(3)
    hidden = layer(first)
    hidden.register_hook(lambda grad: hidden.data.zero_() + grad)
    layer(hidden).backward()
    assert layer.weight.grad.item() == 6


def test_a_cycle_through_a_hook_is_collected():
    x = leaf(pydl, 1)
    y, held = x.exp(), []
    y.register_hook(held.append)
    held.append((y * y).view(-1))
    survivor = weakref.ref(x)
    del x, y, held
    gc.collect()
    assert survivor() is None


@pytest.mark.parametrize("size", [1, 7, 5001])
@pytest.mark.parametrize("dtype", [pydl.float32, pydl.float64])
def test_a_mean_loss(size, dtype):
    x = pydl.arange(2 * size, dtype=dtype).requires_grad_()
    loss = pydl.nn.functional.l1_loss(x[::2], pydl.full((size,), -1, dtype=dtype))
    (loss * 3).backward()
    assert (loss.shape, loss.dtype, loss.item()) == ((), dtype, size)
    assert x.grad.tolist() == pytest.approx([3 / size, 0] * size)
