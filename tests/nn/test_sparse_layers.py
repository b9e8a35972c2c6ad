"""What the table's rows cannot show: sparsity, state, noise, the heuristic gradients and refusals."""

import math

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.errors import ArgumentError, AutogradError, DTypeError, IndexRangeError, ShapeError
from reference import sparse_layers as twins
from support.checks import assert_close


def ids(*rows):
    return pydl.tensor(rows)


def test_a_step_touches_only_the_blocks_in_use():
    layer = nn.BlockSparse(5, 2, 4, 3)
    before = layer.weight.detach().clone()
    layer(pydl.randn(2, 2, 2), ids([4, 0], [0, 0]), ids([3], [1])).sum().backward()
    assert layer.weight.grad.indices().tolist() == [[5, 15, 19]]
    assert layer.bias.grad.indices().tolist() == [[1, 3]]
    pydl.optim.AdamW(layer.parameters()).step()
    assert (layer.weight != before).flatten(1).any(1).nonzero().flatten().tolist() == [5, 15, 19]


def test_a_scale_of_zero_has_a_gradient():
    layer, x, scales = nn.BlockSparse(1, 3, 4, 2), pydl.randn(1, 3), pydl.zeros(1, 1, requires_grad=True)
    layer(x, None, ids([2]), scales).sum().backward()
    assert_close(scales.grad, (layer.weight[2] @ x[0] + layer.bias[2]).sum().reshape(1, 1))


def test_with_every_block_active_it_is_a_linear_layer():
    layer, x = nn.BlockSparse(3, 2, 4, 5, bias=False), pydl.randn(6, 6)
    y = layer(x.view(6, 3, 2), pydl.arange(3).expand(6, 3), pydl.arange(4).expand(6, 4))
    assert_close(y.flatten(1), x @ layer.dense_weight().T)
    assert 0.9 < layer.weight.abs().max() * math.sqrt(0.1 * 6) <= 1


@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(0, 2, 2), (3, 0, 2), (3, 2, 0)])
def test_nothing_active(batch, inputs, outputs):
    layer, x = nn.BlockSparse(3, 2, 4, 5), pydl.randn(batch, inputs, 2, requires_grad=True)
    targets = pydl.randint(4, (batch, outputs))
    y = layer(x, pydl.randint(3, (batch, inputs)), targets)
    y.sum().backward()
    assert y.equal(layer.bias[targets])
    assert x.grad.equal(pydl.zeros_like(x))
    assert layer.weight.grad.values().shape == (0, 5, 2)


def test_a_step_between_forward_and_backward_is_caught():
    layer = nn.BlockSparse(1, 2, 1, 2)
    y = layer(pydl.randn(3, 2, requires_grad=True))
    layer.reset_parameters()
    with pytest.raises(AutogradError):
        y.sum().backward()


@pytest.mark.parametrize("block_size", [1, 2, 4, 5, 32])
@pytest.mark.parametrize(("width", "window"), [(1, 13), (4, 1), (6, 5), (10, 8)])
def test_every_pair_of_windows(block_size, width, window):
    layer = nn.WindowSparse(10, 13, window, block_size=block_size)
    in_start, out_start = np.indices((11 - width, 14 - window)).reshape(2, -1)
    x = pydl.randn(len(in_start), width)
    starts = [pydl.tensor(start) if start.any() else None for start in (in_start, out_start)]
    y, matrix, bias = layer(x, *starts), layer.dense_weight().detach().numpy(), layer.bias.detach().numpy().ravel()
    assert_close(y, twins.window_sparse(matrix, bias, x.numpy(), in_start, out_start, window))
    y.sum().backward()
    pydl.optim.Adam(layer.parameters()).step()
    assert (layer.weight.count_nonzero(), layer.bias.count_nonzero()) == (130, 13)  # The padding stays zero.


def test_a_windows_gradient_holds_the_blocks_around_it():
    layer = nn.WindowSparse(40, 40, 4, block_size=4)
    layer(pydl.randn(1, 4), ids(5), ids(30)).sum().backward()
    assert layer.weight.grad.indices().tolist() == [[71, 72, 81, 82]]


@pytest.mark.parametrize("weight", [0, 50])
def test_the_target_rule(rng, weight):
    probs, grad = twins.softmax(3 * rng.standard_normal((6, 10))), weight * rng.standard_normal((6, 8))
    p = pydl.tensor(probs, requires_grad=True)
    scales, start = nn.WindowGate(8, 40, noise_std=0, gradient="target", target_std=1.5, target_lr=0.3)(p)
    scales.backward(pydl.tensor(grad))
    for got, expected in zip((scales, start), twins.window_gate(probs, 8, 40, 4), strict=True):
        assert_close(got, expected)
    assert_close(p.grad, twins.window_gate_target_grad(probs, grad, 8, 40, 4, 1.5, 0.3))


@pytest.mark.parametrize("kind", [nn.WindowGate, nn.WindowGate2])
def test_a_gates_noise_is_new_each_time_and_only_in_training(kind):
    gate, p = kind(100, 1000), pydl.full((4000, 10), 0.1, dtype=pydl.float64)
    first, second = gate(p).start, gate(p).start
    assert not first.equal(second)
    assert first.double().std().item() == pytest.approx(50, rel=0.1)
    assert gate.eval()(p).start.unique().tolist() in ([499], [500])  # The centre is 550, up to rounding.


@pytest.mark.parametrize("kind", [nn.WindowGate, nn.WindowGate2])
def test_windows_stay_inside_and_nan_passes(kind):
    scales, start = kind(8, 20).eval()(pydl.cat([pydl.eye(10)[[0, 9]], pydl.full((1, 10), math.nan)]))
    assert start.tolist() == [0, 12, 0]
    assert scales.isnan().all(1).tolist() == [False, False, True]


def test_a_clamped_position_has_no_gradient():
    p = pydl.full((50, 4), 0.25, requires_grad=True)
    nn.WindowGate(4, 8, noise_std=1e6)(p).values.sum().backward()
    assert not p.grad.any()


def test_noisy_relus_thresholds_follow_the_rule(rng):
    layer = nn.NoisyReLU(5, activity=0.2, threshold_lr=0.3, noise_std=0, momentum_steps=4).double()
    threshold, running = np.zeros(5), np.zeros(5)
    for momentum in (1, 0.4, 0.3, 0.2, 0.1, 0.1):
        x = rng.standard_normal((16, 5))
        assert_close(layer(pydl.tensor(x)), np.maximum(x - threshold, 0))
        running += momentum * ((x > threshold).mean(0) - running)
        threshold += 0.3 * (running - 0.2)
    layer(pydl.zeros(0, 5).double())
    layer.eval()(pydl.tensor(x))
    assert_close(layer.threshold, threshold)
    assert_close(layer.running_activity, running)


def test_noisy_relu_evens_out_its_units():
    layer, x = nn.NoisyReLU(4, threshold_lr=0.5), pydl.tensor([-2.0, 0, 1, 3]).expand(500, 4)
    for _ in range(200):
        y = layer(x)
    np.testing.assert_allclose((y > 0).float().mean(0), 0.1, atol=0.05)
    np.testing.assert_allclose(layer.threshold - x[0], 1.2816, atol=0.1)  # The normal's 90th percentile.
    assert not layer.eval()(x).any()


def test_lazy_k_best_never_picks_its_padding():
    assert nn.LazyKBest(2)(pydl.full((3,), -math.inf)).indices.tolist() == [0, 1]


def test_balance_remembers_its_last_batches(rng):
    layer, batches = (
        nn.Balance(4, num_batches=3).double(),
        [twins.softmax(rng.normal(size=(n, 4))) for n in range(2, 8)],
    )
    for step, batch in enumerate(batches):
        assert_close(layer(pydl.tensor(batch)), twins.balance(batch, batches[max(step - 2, 0) : step]))
        assert layer.eval()(pydl.tensor(batch)).tolist() == batch.tolist()
        state, layer = layer.state_dict(), nn.Balance(4, num_batches=3).double()
        layer.load_state_dict(state)


def test_balance_with_constant_divisors(rng):
    probs, grad = twins.softmax(rng.standard_normal((5, 4))), rng.standard_normal((5, 4))
    p = pydl.tensor(probs, requires_grad=True)
    nn.Balance(4, gradient="constant").double()(p).backward(pydl.tensor(grad))
    assert_close(p.grad, grad * twins.balance(probs) / probs)


def test_balance_survives_empty_columns_and_a_bad_batch():
    layer = nn.Balance(3)
    layer(pydl.full((1, 3), math.nan))
    assert layer(pydl.tensor([[0.9, 0.1, 0], [0, 0, 0]])).tolist() == [[0.5, 0.5, 0], [0, 0, 0]]


def two_trees():
    return [pydl.Tree.huffman([1, 2, 3, 4, 5]), pydl.Tree.huffman([5, 4, 3, 2, 1], arity=3)]


def test_a_forest_ignores_targets_and_has_sparse_gradients():
    forest, x = nn.SoftmaxForest(3, two_trees(), nn.Maxout(3, 2)), pydl.randn(3, 3)
    assert forest(x, ids(1, -100, 4))[1] == 0
    loss = forest.loss(x, ids(1, -100, 4))
    assert_close(loss, -forest.log_prob(x)[[0, 2], [1, 4]].mean())
    loss.backward()
    assert all(expert.weight.grad.is_sparse for expert in forest.experts)


@pytest.mark.parametrize("kind", [nn.RNN, nn.RNNCell])
def test_an_irnn_without_input_keeps_its_state(kind):
    options = {"num_layers": 2, "bidirectional": True} if kind is nn.RNN else {}
    for name, value in nn.init.irnn_(kind(40, 30, nonlinearity="relu", **options), gain=0.5).named_parameters():
        if name.startswith("weight_ih"):
            assert value.std().item() == pytest.approx(0.001, rel=0.15)
        else:
            assert value.equal(0.5 * pydl.eye(30) if name.startswith("weight_hh") else pydl.zeros(30))
    state = pydl.rand(1, 3)
    layer = nn.init.irnn_(kind(2, 3, nonlinearity="relu"))
    assert layer(pydl.zeros(1, 2), state)[0].flatten().equal(state[0])


def blocks(*arguments):
    return nn.BlockSparse(3, 2, 4, 5)(pydl.zeros(1, 1, 2), *arguments)


def windows(*starts, width=4):
    return nn.WindowSparse(10, 12, 5)(pydl.zeros(1, width), *starts)


def experts():
    return [nn.BlockSparse(1, 4, 4, 2), nn.BlockSparse(4, 2, 1, 3)]


def attend(**options):
    return nn.AdditiveAttention(2, 3, 4)(pydl.zeros(5, 2), pydl.zeros(5, 6, 3), **options)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: blocks(ids([3]), ids([0])), IndexRangeError, "`in_indices` holds 3, but it must be from 0 to 2"),
        (lambda: blocks(ids([-1]), ids([0])), IndexRangeError, "`in_indices` holds -1"),
        (lambda: blocks(ids([0]), ids([4])), IndexRangeError, "`out_indices` holds 4"),
        (lambda: blocks(ids([0.0]), ids([0])), DTypeError, "`in_indices` must hold integers"),
        (lambda: blocks([[0]], ids([0])), DTypeError, "`in_indices` must be a Tensor"),
        (lambda: blocks(ids([0, 1]), ids([0])), ShapeError, r"they are \(1, 1, 2\) and \(1, 2\)"),
        (lambda: blocks(ids([0]), ids([0], [0])), ShapeError, "`out_indices` must be"),
        (lambda: blocks(ids([0]), ids([0, 1]), pydl.ones(1, 1)), ShapeError, "`scales` must be"),
        (lambda: blocks(ids([0])), ArgumentError, "`out_indices` is needed"),
        (lambda: nn.BlockSparse(1, 2, 1, 2)(pydl.zeros(2)), ShapeError, "without `in_indices`"),
        (lambda: nn.BlockSparse(1, 2, 1, 2)(pydl.zeros(1, 2).double()), DTypeError, "`input` is float64"),
        (lambda: nn.BlockSparse(0, 2, 1, 2), ArgumentError, "`in_blocks` must be at least 1"),
        (lambda: windows(ids(7), ids(0)), IndexRangeError, "`in_start` holds 7, but it must be from 0 to 6"),
        (lambda: windows(ids(0), ids(8)), IndexRangeError, "`out_start` holds 8"),
        (lambda: windows(ids(0), ids(-1)), IndexRangeError, "`out_start` holds -1"),
        (lambda: windows(ids(0, 0), ids(0)), ShapeError, "`in_start` must be"),
        (lambda: windows(None, ids(0)), ArgumentError, "`in_start` is needed"),
        (lambda: windows(ids(0), ids(0), width=11), ShapeError, "width from 1 to 10"),
        (lambda: nn.WindowSparse(4, 4, 5), ArgumentError, "`window_size` must be at most"),
        (lambda: nn.WindowGate(2, 4, gradient="true"), ArgumentError, "'exact' or 'target'"),
        (lambda: nn.WindowGate(2, 4, std=0), ArgumentError, "`std` must be finite and positive"),
        (lambda: nn.WindowGate(2, 4)(pydl.ones(3)), ShapeError, "batch, positions"),
        (lambda: nn.WindowGate2(4, 12)(pydl.ones(1, 4)), ShapeError, "each stands for 3 outputs"),
        (lambda: nn.WindowGate2(4, 12)(pydl.ones(1, 24)), ShapeError, "each stands for 0.5 outputs"),
        (lambda: nn.LazyKBest(4)(pydl.ones(2, 3)), ShapeError, "at least 4 columns"),
        (lambda: nn.NoisyReLU(4)(pydl.ones(4, 2)), ShapeError, "NoisyReLU: `input` must be"),
        (lambda: nn.BlockMixture(experts()[:1], nn.LazyKBest(2)), ArgumentError, "two or more"),
        (lambda: nn.BlockMixture([nn.BlockSparse(1, 4, 5, 2), experts()[1]], nn.Tanh()), ShapeError, "5 blocks of 2"),
        (lambda: nn.BlockMixture(experts(), nn.Tanh())(pydl.ones(2, 4)), ArgumentError, "must return a"),
        (lambda: nn.WindowMixture(nn.Linear(2, 2), nn.Tanh()), DTypeError, "must be a WindowSparse"),
        (
            lambda: nn.WindowMixture(nn.WindowSparse(2, 8, 4), nn.WindowGate(1, 2))(pydl.ones(1, 2)),
            ShapeError,
            "the gater's scales",
        ),
        (lambda: nn.SoftmaxForest(2, [*two_trees(), pydl.Tree.huffman([1, 1])]), ArgumentError, "same classes"),
        (lambda: nn.SoftmaxForest(2, []), ArgumentError, "one or more"),
        (
            lambda: nn.SoftmaxForest(3, two_trees(), nn.Tanh()).log_prob(pydl.ones(1, 3)),
            ShapeError,
            r"`gater\(input\)` has shape",
        ),
        (lambda: attend(value=pydl.zeros(1, 6, 3)), ShapeError, r"`value` must be \(5, 6, features\)"),
        (lambda: attend(key_padding_mask=pydl.zeros(5, 6)), DTypeError, "must be bool"),
        (lambda: nn.init.irnn_(nn.RNN(2, 2)), ArgumentError, "nonlinearity='relu'"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
