"""create_graph=True, beyond each op's own derivatives, which the table checks."""

import gc
import math
import weakref

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.autograd import Function, functional, grad, gradgradcheck
from pydl.autograd.function import once_differentiable
from pydl.nn import functional as F
from support.checks import assert_close, assert_higher_derivatives_match


def leaf(*values):
    return pydl.tensor(values, dtype=pydl.float64, requires_grad=True)


def derivative(y, x):
    return grad(y.sum(), x, create_graph=True)[0]


def test_any_order():
    x = leaf(0.3, -1.2)
    y = x.sin() * x
    for order in range(1, 8):
        y = derivative(y, x)
        t = x.detach().numpy()
        assert_close(y, t * np.sin(t + order * np.pi / 2) - order * np.cos(t + order * np.pi / 2))


def test_backward_accumulates_gradients_that_have_a_history():
    x = leaf(1.0, 2.0)
    (x**3).sum().backward(create_graph=True)
    first = x.grad
    (x**2).sum().backward(create_graph=True)
    assert first.tolist() == [3, 12]
    assert x.grad.tolist() == [5, 16]
    assert derivative(x.grad, x).tolist() == [8, 14]


def test_a_leaf_whose_gradient_leads_back_to_it_is_collected():
    x = y = leaf(0.5)
    for _ in range(3000):  # Long enough for the far nodes to be hidden from the collector.
        y = y * 1.0
    (y * y).sum().backward(create_graph=True)
    reference = weakref.ref(x)
    del x, y
    gc.collect()
    assert reference() is None


def test_gradients_from_grad_are_freed_without_the_collector():
    x = leaf(0.5, 1.0)
    reference = weakref.ref(x)
    gc.disable()
    try:
        derivative(derivative(F.layer_norm(x.exp(), (2,))[:1] * x, x), x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_the_graph_is_retained_unless_told_otherwise():
    x = leaf(2.0)
    y = x.exp()
    derivative(y, x)
    grad(y, x, retain_graph=False, create_graph=True)
    with pytest.raises(pydl.PydlError, match="freed"):
        y.backward()


def test_it_records_under_no_grad_and_leaves_the_mode_alone():
    x = leaf(2.0)
    y = (x * x).sum()
    with pydl.no_grad():
        (slope,) = grad(y, x, create_graph=True)
        assert not pydl.is_grad_enabled()
    assert derivative(slope, x).item() == 2


def test_a_seed_is_differentiated_too():
    x, seed = leaf(1.0, 2.0), leaf(3.0, 4.0)
    (slope,) = grad(x * x, x, seed, create_graph=True)
    assert derivative(slope, seed).tolist() == [2, 4]


def test_gradients_share_no_memory():
    a, b, seed = leaf(1.0), leaf(2.0), leaf(1.0)
    first, second = grad(a + b, (a, b), seed, create_graph=True)
    first.mul_(5)
    assert (second.item(), seed.item()) == (1, 1)


def test_hooks_are_part_of_the_history():
    x = leaf(1.0, 2.0)
    y = x * x
    handle = y.register_hook(lambda g: g * x)
    slope = derivative(y, x)
    handle.remove()
    assert derivative(slope, x).tolist() == [4, 8]


def test_a_modules_backward_hook_keeps_the_history():
    layer, x = nn.Tanh(), leaf(0.5)
    layer.register_full_backward_hook(lambda module, inputs, outputs: None)
    t = math.tanh(0.5)
    assert_close(derivative(derivative(layer(x), x), x), [-2 * t * (1 - t * t)])


def test_a_write_to_what_the_gradient_reads_is_caught():
    x, factor = leaf(1.0), pydl.tensor([3.0], dtype=pydl.float64)
    slope = derivative(x * factor * x, x)
    factor.add_(1)
    with pytest.raises(pydl.PydlError, match="inplace"):
        slope.backward()


def test_a_recurrent_state_may_be_overwritten_only_before_a_plain_backward():
    layer, x, state = nn.GRU(2, 3), pydl.randn(4, 1, 2, requires_grad=True), pydl.randn(1, 1, 3)
    total = layer(x, state)[0].sum()
    expected = grad(total, x, retain_graph=True)[0]
    state.zero_()
    assert_close(grad(total, x, retain_graph=True)[0], expected)
    with pytest.raises(pydl.PydlError, match="inplace"):
        grad(total, x, create_graph=True)


def test_a_leaf_that_was_given_other_data_is_differentiated_where_it_was():
    x = leaf(2.0)
    y = x**3
    x.data = pydl.tensor([10.0], dtype=pydl.float64)
    assert derivative(derivative(y, x), x).item() == 12


def test_relu_has_a_second_derivative_of_zero():
    x = leaf(-1.0, 2.0)
    assert derivative(derivative(x.relu(), x), x).tolist() == [0, 0]


def written_through_views(x):
    y = x.clone()
    row = y[0]
    y[1:].mul_(x[:1].sin())
    y[:, [0, 2]] = x[:, :2] * x[:, 1:]
    return y, row * y[1]


def self_attention(x):
    return F.scaled_dot_product_attention(x, x, x * x)


def seeded(function):
    def run(*tensors):
        pydl.manual_seed(0)
        return function(*tensors)

    return run


def recurrent_with_dropout(x):
    layer = nn.LSTM(3, 2, 2, dropout=0.4, bidirectional=True, recurrent_dropout=0.3).to(x.dtype).requires_grad_(False)
    return layer(x.reshape(3, 1, 3).expand(3, 3, 3), lengths=[2, 3, 1])


@pytest.mark.parametrize(
    "function",
    [
        written_through_views,
        self_attention,
        lambda x: F.layer_norm(x, (3,), x[0], x[1]),
        seeded(lambda x: F.dropout(x, 0.5)),
        seeded(lambda x: F.scaled_dot_product_attention(x, x.cos(), x, dropout_p=0.4, is_causal=True)),
        seeded(recurrent_with_dropout),
    ],
)
def test_shared_inputs_writes_and_dropout(function, rng):
    assert_higher_derivatives_match(function, rng.uniform(-1, 1, (3, 3)))


@pytest.mark.parametrize("function", [pydl.prod, lambda x: x.cumprod(1), pydl.linalg.det])
def test_zeros_are_no_special_case(function):
    assert gradgradcheck(function, leaf([0.0, 2.0, 0.0], [1.0, 3.0, 0.0], [2.0, -1.0, 0.0]))


def test_padding_that_attention_hides_may_hold_nan():
    query, memory = leaf([0.5, 1.0], [1.0, -1.0]), leaf([1.0, 2.0], [0.0, 1.0], [math.nan, math.nan])

    def curvature(keys, mask):
        return derivative(derivative(F.scaled_dot_product_attention(query, keys, keys, mask), query) ** 2, query)

    assert_close(curvature(memory, pydl.tensor([True, True, False])), curvature(memory[:2], None))


def test_a_sparse_gradient_is_dense_when_it_has_a_history():
    table = nn.Embedding(4, 1, sparse=True)
    table(pydl.tensor([1])).sum().backward()
    table(pydl.tensor([2, 2])).square().sum().backward(create_graph=True)
    assert_close(table.weight.grad.flatten(), [0, 1, 4 * table.weight[2].item(), 0])
    assert derivative(table.weight.grad, table.weight).flatten().tolist() == [0, 0, 4, 0]


@pytest.mark.parametrize("set_to_none", [True, False])
def test_an_optimizer_takes_gradients_that_have_a_history(set_to_none):
    x = nn.Parameter(pydl.tensor([1.0]))
    optimizer = pydl.optim.SGD([x], lr=0.25)
    for _ in range(3):
        optimizer.zero_grad(set_to_none)
        assert x.grad is None or not x.grad.requires_grad
        (x * x).sum().backward(create_graph=True)
        nn.utils.clip_grad_norm_([x], 10)
        optimizer.step()
    assert x.item() == 0.125


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


class Cube(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2


class CubeOnce(Cube):
    backward = staticmethod(once_differentiable(Cube.backward))


class CubeWithoutHistory(Cube):
    @staticmethod
    def backward(ctx, g):
        return Cube.backward(ctx, g).detach()


@pytest.mark.parametrize("fast_mode", [False, True])
def test_gradgradcheck_of_users_functions(fast_mode):
    x = leaf(0.5, -1.0)
    assert gradgradcheck(Exp.apply, x, fast_mode=fast_mode)
    assert gradgradcheck(Cube.apply, x, leaf(1.0, 2.0), fast_mode=fast_mode)
    assert not gradgradcheck(CubeWithoutHistory.apply, x, raise_exception=False, fast_mode=fast_mode)
    with pytest.raises(pydl.PydlError, match="mismatch"):
        gradgradcheck(CubeWithoutHistory.apply, x, fast_mode=fast_mode)


def test_once_differentiable_is_an_error_and_not_a_missing_term():
    x = leaf(2.0)
    slope = derivative(CubeOnce.apply(x) + x * x, x)
    assert slope.item() == 16
    with pytest.raises(pydl.PydlError, match="once_differentiable"):
        derivative(slope, x)


def test_the_profiler_and_the_anomaly_check_see_it():
    x = leaf(0.0, 1.0)
    with pydl.profile() as p:
        derivative(x.tanh(), x)
    assert p["grad"]["tanh.backward"]["mul"].calls == 2
    with pydl.autograd.detect_anomaly(), pytest.raises(pydl.PydlError, match="backward pass of sqrt"):
        derivative(x.sqrt() * 0, x)


def test_functional_on_a_quadratic_form(rng):
    matrix, point, v = (pydl.tensor(rng.standard_normal(shape)) for shape in ((3, 3), 3, 3))
    symmetric = (matrix + matrix.T).numpy()
    assert_close(functional.jacobian(lambda x: matrix @ x, point), matrix)
    assert_close(functional.vjp(lambda x: matrix @ x, point, v)[1], v.numpy() @ matrix.numpy())
    assert_close(functional.jvp(lambda x: matrix @ x, point, v)[1], matrix.numpy() @ v.numpy())
    assert_close(functional.hessian(lambda x: x @ matrix @ x, point), symmetric)
    for product in (functional.hvp, functional.vhp):
        value, found = product(lambda x: x @ matrix @ x, point, v)
        assert_close(found, symmetric @ v.numpy())
        assert not value.requires_grad
        assert not found.requires_grad


def several(a, b, unused):
    return (a * b.sum()).tanh(), b.exp(), b.detach()


def scalar(a, b, unused):
    return (a * a * b.sum()).sin().sum() + b.sum()


def flat(nested):
    return [each for item in nested for each in flat(item)] if isinstance(nested, tuple) else [nested]


@pytest.mark.torch
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", functional.__all__)
def test_functional_agrees_with_torch(torch, name, create_graph, rng):
    arrays = [rng.standard_normal(shape) for shape in ((2, 3), (2,), ())]

    def run(lib):
        inputs = tuple(lib.tensor(each, requires_grad=True) for each in arrays)
        v = {"jacobian": (), "hessian": (), "vjp": (several(*inputs),)}.get(name, (inputs,))
        func = several if "j" in name else scalar
        results = flat(getattr(lib.autograd.functional, name)(func, inputs, *v, create_graph=create_graph))
        if create_graph:
            results += lib.autograd.grad(sum(each.square().sum() for each in results), inputs[:2])
        return [each.detach().numpy() for each in results]

    for got, expected in zip(run(pydl), run(torch), strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: functional.jacobian(lambda a, b: a * 2, (x, x), strict=True), "independent"),
        (lambda x: functional.hessian(pydl.sum, x, strict=True), "independent"),
        (lambda x: functional.hessian(pydl.exp, x), "single number"),
        (lambda x: functional.vjp(pydl.exp, x), "left out"),
        (lambda x: functional.jvp(pydl.exp, x, pydl.ones(3)), "shapes"),
        (lambda x: functional.jacobian(pydl.exp, [x]), "tuple"),
        (lambda x: functional.jacobian(lambda a: 1.0, x), "returns"),
        (lambda x: functional.jacobian(pydl.exp, x, strategy="sideways"), "strategy"),
    ],
)
def test_functional_mistakes(mistake, message):
    with pytest.raises(pydl.PydlError, match=message):
        mistake(pydl.ones(2))


def test_a_jacobian_of_nothing_has_the_right_shape():
    assert functional.jacobian(lambda x: x[:0], pydl.ones(2, 3)).shape == (0, 3, 2, 3)
    np.testing.assert_array_equal(functional.jvp(lambda x: (x, x.argmax()), pydl.ones(1))[1][1].numpy(), 0)
