"""Products under autocast, against float64 products of operands that NumPy has rounded."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl._core.cpu._runtime import runtime
from pydl.nn import functional as F

needs_instructions = pytest.mark.skipif(not runtime.has_bfloat16(), reason="The processor lacks AVX-512 BF16.")
LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: np.ascontiguousarray(x.T).T,
    "gaps": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "part": lambda x: np.pad(x, 3, constant_values=np.nan)[3:-3, 3:-3],
    "part of columns": lambda x: np.pad(x.T, 3, constant_values=np.nan).copy()[3:-3, 3:-3].T,
}


def autocast():
    return pydl.autocast("cpu", dtype=pydl.bfloat16)


def rounded(x):
    """To the nearest bfloat16, with ties to even."""
    bits = np.array(x, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def as_multiplied(x):
    """What the kernels in use make of an operand."""
    return (rounded(x) if runtime.has_bfloat16() else np.asarray(x)).astype(np.float64)


def assert_sums_agree(actual, expected):
    """Float32 sums pass, and operands that are wrongly rounded are off by a hundred times as much."""
    assert actual.dtype is pydl.float32
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def relative_error(actual, expected):
    return float((actual.double() - expected).norm() / expected.norm())


@pytest.mark.parametrize("seed", range(6))
def test_products_of_any_shape_and_layout(isa, set_threads, seed):
    rng = np.random.default_rng(seed)
    set_threads(1)
    for _ in range(25):
        m, n, k = (int(low * (high / low) ** rng.random()) for low, high in [(17, 500), (8, 300), (8, 2500)])
        k = max(k, 2**15 // (m * n) + 1)
        a, b, bias = (rng.standard_normal(shape, np.float32) for shape in [(m, k), (k, n), n])
        left, right = (pydl.from_numpy(LAYOUTS[rng.choice([*LAYOUTS])](each)) for each in (a, b))
        with autocast():
            result = F.linear(left, right.T, pydl.from_numpy(bias))
        assert_sums_agree(result, as_multiplied(a) @ as_multiplied(b) + bias)


@pytest.mark.parametrize("seed", range(4))
def test_no_cut_among_threads_loses_a_term(threads, seed):
    """A thin part may stay float32, which makes no difference to these operands."""
    rng = np.random.default_rng(seed)
    shapes = [tuple(int(limit ** rng.random()) for limit in (1500, 1500, 1500)) for _ in range(30)]
    for m, n, k in [*shapes, (9, 9, 70_001), (401, 130, 513), (40, 2100, 33), (1000, 64, 1023)]:
        a, b = (rounded(rng.standard_normal(shape)) for shape in [(m, k), (k, n)])
        with autocast():
            result = pydl.matmul(*(pydl.from_numpy(LAYOUTS[rng.choice([*LAYOUTS])](each)) for each in (a, b)))
        assert_sums_agree(result, a.astype(np.float64) @ b)


@needs_instructions
def test_each_operand_is_rounded_to_even_and_keeps_its_special_values():
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8 - 2**-20, 1e-30, 3e38, 0, np.inf, np.nan], np.float32)
    operand, pick = pydl.zeros(64, 9), pydl.zeros(9, 64)
    operand[:8, 8], pick[8] = pydl.from_numpy(values), 1
    with autocast():
        results = (operand @ pick)[:8, 0], (pick.T @ operand.T)[0, :8]
    for result in results:
        np.testing.assert_array_equal(result.numpy(), rounded(values))
        assert result[:3].tolist() == [1, 1 + 2**-6, -1 - 2**-7]


@pytest.mark.parametrize("shapes", [[(700, 33), (33, 70)], [(50, 33), (33, 70)], [(9, 40, 31), (9, 31, 37)]])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_gradient_is_in_the_mode_of_its_op(rng, shapes, create_graph):
    a, b = (rng.standard_normal(shape, np.float32) for shape in shapes)
    seed = rng.standard_normal((a @ b).shape, np.float32)
    for is_inside, cast in [(True, as_multiplied), (False, np.float64)]:
        inputs = [pydl.tensor(each, requires_grad=True) for each in (a, b)]
        with pydl.autocast("cpu", enabled=is_inside):
            result = pydl.matmul(*inputs)
        with pydl.autocast("cpu", enabled=not is_inside):
            grads = pydl.autograd.grad(result, inputs, pydl.from_numpy(seed), create_graph=create_graph)
        assert_sums_agree(grads[0], cast(seed) @ cast(b).swapaxes(-1, -2))
        assert_sums_agree(grads[1], cast(a).swapaxes(-1, -2) @ cast(seed))


@pytest.mark.parametrize("modes", [(True, False), (False, True)])
def test_a_weight_that_is_also_used_outside_loses_nothing_there(rng, modes):
    weight, total = pydl.randn(50, 50, requires_grad=True), 0
    x, seed = (pydl.from_numpy(rng.standard_normal((20, 50), np.float32)) for _ in range(2))
    for is_inside in modes:
        with pydl.autocast("cpu", enabled=is_inside):
            total = total + (F.linear(x * (not is_inside), weight) * seed).sum()
    total.backward()
    assert_sums_agree(weight.grad, (seed.double().T @ x.double()).numpy())


def test_what_must_not_round_does_not():
    a, tall = pydl.randn(40, 40), pydl.randn(60, 40)
    calls = [
        lambda: a.double() @ a.double(),
        lambda: a[:1] @ a,
        lambda: pydl.linalg.pinv(tall),
        lambda: pydl.linalg.lstsq(tall, tall.sin()).solution,
        lambda: pydl.cov(a),
        lambda: pydl.cdist(a, a.cos()),
        lambda: pydl.autograd.grad(pydl.linalg.svd(x := a.clone().requires_grad_()).U.sin().sum(), x)[0],
        pydl.autocast("cpu", dtype=pydl.float16)(lambda: a @ a),
        pydl.autocast("cpu", enabled=False)(lambda: a @ a),
        lambda: other.submit(pydl.matmul, a, a).result(),
    ]
    with ThreadPoolExecutor(1) as other:
        for number, call in enumerate(calls):
            with autocast():
                inside = call()
            assert inside.equal(call()), number


def test_a_failed_backward_leaves_the_mode_as_it_was():
    a = pydl.randn(40, 40, requires_grad=True)
    with autocast():
        inner = a * 1
        result, before = inner @ inner, (a @ a).detach()
        inner.register_hook(lambda grad: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            result.sum().backward()
        assert (a @ a).equal(before)
    assert_sums_agree(a @ a, (a.double() @ a.double()).detach().numpy())


@pytest.mark.parametrize(
    ("batch", "channels", "size", "settings"),
    [
        (6, (32, 48), 12, {"padding": 1}),
        (5, (17, 33), 13, {"stride": 2}),
        (7, (3 * 11, 3 * 21), 11, {"groups": 3, "padding": 2, "dilation": 2}),
        (2, (130, 70), 40, {"padding": 1}),
    ],
)
def test_each_pass_of_a_convolution(isa, threads, rng, batch, channels, size, settings):
    shapes = (batch, channels[0], size, size + 1), (channels[1], channels[0] // settings.get("groups", 1), 3, 3)
    image, weight, bias = (rng.standard_normal(shape, np.float32) for shape in [*shapes, channels[1]])
    inputs = [pydl.tensor(each, requires_grad=True) for each in (image, weight)]
    twins = [pydl.tensor(as_multiplied(each), requires_grad=True) for each in (image, weight)]
    with autocast():
        result = F.conv2d(*inputs, pydl.from_numpy(bias), **settings)
    expected = F.conv2d(*twins, pydl.from_numpy(bias).double(), **settings)
    seed = rng.standard_normal(result.shape, np.float32) * (rng.random(result.shape, np.float32) < 0.2)
    result.backward(pydl.from_numpy(seed))
    expected.backward(pydl.from_numpy(as_multiplied(seed)))
    assert_sums_agree(result, expected.detach().numpy())
    for ours, twin in zip(inputs, twins, strict=True):
        assert_sums_agree(ours.grad, twin.grad.numpy())


class Attention(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x.cos(), x.sin(), is_causal=True)


class Tree(nn.Module):
    def __init__(self):
        super().__init__()
        self.output = nn.SoftmaxTree(33, pydl.Tree.from_counts(1 / np.arange(1, 500)))

    def forward(self, x):
        return self.output(x, pydl.arange(len(x)) % 499)


LAYERS = {
    "lstm": (lambda: nn.LSTM(21, 67, 2, bidirectional=True), (15, 26, 21)),
    "gru": (lambda: nn.GRU(40, 131), (14, 9, 40)),
    "lstm by units": (lambda: nn.LSTM(30, 301), (9, 2, 30)),
    "lstm of whole panels": (lambda: nn.LSTM(30, 384), (9, 1, 30)),
    "rnn, deep sums": (lambda: nn.RNN(9, 1101), (4, 30, 9)),
    "cell": (lambda: nn.LSTMCell(31, 45), (40, 31)),
    "attention": (Attention, (2, 3, 101, 19)),
    "tree": (Tree, (900, 33)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_within_the_rounding_of_its_float64_twin(isa, threads, name):
    build, shape = LAYERS[name]
    layer, x = build(), pydl.randn(shape)

    def results(layer, x):
        with autocast():
            output = layer(x.requires_grad_())
            with pydl.no_grad():
                served = layer(x)
        output, served = (each[0] if isinstance(each, tuple) else each for each in (output, served))
        output.backward(pydl.arange(output.numel()).sin().to(output.dtype).view_as(output))
        return [output.detach(), served, x.grad, *[each.grad.to_dense() for each in layer.parameters()]]

    expected = results(copy.deepcopy(layer).double(), x.double())
    errors = [relative_error(*pair) for pair in zip(results(layer, x), expected, strict=True)]
    assert max(errors) < (2e-2 if runtime.has_bfloat16() else 1e-4)
    assert (min(errors[:3]) > 2e-5) == runtime.has_bfloat16()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_hidden_key_spoils_nothing(poison):
    query, key, value = pydl.randn(3, 2, 30, 16).unbind()
    visible = pydl.arange(30) != 11
    with autocast():
        expected = F.scaled_dot_product_attention(query, key, value, visible[None])
        key[:, 11], value[:, 11] = poison, poison
        assert F.scaled_dot_product_attention(query, key, value, visible[None]).equal(expected)


def test_the_trainer_rounds_its_steps_and_not_its_evaluations():
    x, modes = pydl.randn(64, 32), []

    def loss(model, x):
        modes.append((model.training, pydl.is_autocast_enabled("cpu")))
        return F.mse_loss(model(x), x.sin())

    def trained(precision):
        pydl.manual_seed(0)
        model = nn.Linear(32, 32)
        config = pydl.TrainerConfig(precision=precision, method="sgd", max_epochs=3, progress=False)
        pydl.Trainer(model, loss, config).run([(x,)], [(x,)])
        return model.weight.detach()

    narrow = trained("bf16")
    assert set(modes) == {(True, True), (False, False)}
    assert narrow.allclose(trained("fp32"), atol=1e-4)
    assert narrow.equal(trained("fp32")) != runtime.has_bfloat16()
    with pytest.raises(pydl.errors.ArgumentError, match="`precision` must be 'fp32' or 'bf16'"):
        pydl.TrainerConfig(precision="fp16")
