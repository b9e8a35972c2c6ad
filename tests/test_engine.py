import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.errors import AutogradError
from pydl.nn import functional as F
from support.checks import assert_close
from support.processes import output_of


def leaf(*values):
    return pydl.tensor(values, requires_grad=True)


@pytest.mark.parametrize("step", ["y + 1", "y.view(1)", "Same.apply(y)"])
def test_a_very_deep_graph_runs_and_is_freed(step):
    code = f"""
        import pydl

        class Same(pydl.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.held = x
                return x.clone()

            @staticmethod
            def backward(ctx, grad):
                return grad

        x = y = pydl.ones(1, requires_grad=True)
        for _ in range(150_000):
            y = {step}
        y.backward()
        del y
        print(x.grad.item())
    """
    assert output_of(code) == "1.0"


def test_each_node_runs_once_however_many_paths_reach_it():
    x = y = leaf(1.0)
    for _ in range(100):
        y = y + y
    y.backward()
    assert x.grad.item() == 2.0**100


def test_gradients_accumulate_and_never_share_memory():
    x, y, seed = leaf(1.0, 2.0), leaf(3.0, 4.0), pydl.ones(2)
    (x + y).backward(seed)
    (x * 2).backward(seed)
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([3, 3], [1, 1], [1, 1])


def test_a_gradient_has_the_dtype_of_its_leaf():
    x = leaf(1.0, 2.0)
    (x.double() * x).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (pydl.float32, [2, 4])


def test_saved_arrays_are_freed_by_backward_unless_retained():
    x, constant = leaf(1.0), np.array([3], np.float32)
    loss, saved = (x * pydl.from_numpy(constant)).sum(), weakref.ref(constant)
    del constant
    loss.backward(retain_graph=True)
    assert saved() is not None
    loss.backward()
    assert saved() is None
    with pytest.raises(AutogradError, match="retain_graph"):
        loss.backward()
    assert x.grad.item() == 6


def test_a_training_step_leaves_no_cycles():
    model = pydl.models.LanguageModel(9, pydl.Tree.huffman(range(9)), hidden=4)
    optimizer, tokens = pydl.optim.Adam(model.parameters()), pydl.randint(9, (3, 2))

    def step():
        features = model(tokens)[0].tanh().clone()
        features[0].mul_(2)
        model.loss(pydl.cat(features.chunk(2)), tokens).backward()
        optimizer.step()

    step()
    gc.collect()
    gc.disable()
    try:
        step()
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.add_(1),
        lambda y: y[0].zero_(),
        lambda y: y.detach().fill_(1),
        lambda y: y.__setitem__(0, 1),
        lambda y: y.copy_(pydl.ones(2, 2)),
    ],
)
@pytest.mark.parametrize(
    "use", [lambda y: y * y, lambda y: y @ y, nn.Linear(2, 2), lambda y: nn.GRU(2, 2)(y)[0], lambda y: 1 / y]
)
def test_a_write_to_a_saved_tensor_is_caught(use, write):
    x = pydl.ones(2, 2, requires_grad=True)
    y = x + 1
    loss = use(y).sum()
    write(y)
    with pytest.raises(AutogradError, match="modified by an inplace operation"):
        loss.backward()
    assert x.grad is None


@pytest.mark.parametrize("function", [pydl.exp, pydl.tanh, pydl.relu, lambda x: x.softmax(0)])
def test_a_write_to_a_saved_result_is_caught(function):
    with pytest.raises(AutogradError, match="modified by an inplace operation"):
        function(leaf(1.0, 2.0)).mul_(2).sum().backward()


def test_an_optimizer_step_between_forward_and_backward_is_caught():
    layer, x = nn.Linear(1, 1), leaf(1.0)
    layer(x).backward()
    loss = layer(x)
    pydl.optim.SGD(layer.parameters()).step()
    with pytest.raises(AutogradError, match="modified"):
        loss.backward()


def test_ids_changed_after_forward_do_not_reach_backward():
    table, ids = pydl.zeros(3, 2, requires_grad=True), pydl.tensor([1])
    loss = F.embedding(ids, table).sum() + table[ids].sum() + F.cross_entropy(table[:1], ids)
    ids.numpy()[0] = 10**9
    loss.backward()
    assert_close(table.grad, [[0.5, -0.5], [2, 2], [0, 0]])


def test_slice_bounds_changed_after_forward_do_not_reach_backward():
    x, start, loss = leaf(1.0, 1.0, 1.0, 1.0), pydl.tensor(0), 0
    for length in pydl.tensor([1, 1, 2]):
        loss = loss + x[start : start + length].sum()
        start += length
    loss.backward()
    assert x.grad.tolist() == [1] * 4


def test_a_dropout_rate_changed_after_forward_does_not_reach_backward():
    x, rate = pydl.ones(50, requires_grad=True), pydl.tensor(0.5)
    y = F.dropout(x, rate)
    rate.fill_(0.1)
    y.sum().backward()
    assert x.grad.equal(y)


def test_rescaling_by_max_norm_counts_as_a_write():
    weight = pydl.full((2, 2), 3.0, requires_grad=True)
    stale = F.linear(leaf(1.0, 1.0), weight).sum()
    F.embedding(pydl.tensor([0]), weight, max_norm=1)
    with pytest.raises(AutogradError, match="modified"):
        stale.backward()
    fresh = F.linear(leaf(1.0, 1.0), weight).sum()
    F.embedding(pydl.tensor([0]), weight, max_norm=1)
    fresh.backward()
    assert weight.grad.tolist() == [[1, 1], [1, 1]]


def test_a_leaf_given_other_data_after_forward_is_refused():
    x = leaf(1.0, 2.0)
    loss = x.sum()
    x.data = pydl.ones(5)
    with pytest.raises(AutogradError, match="other data"):
        loss.backward()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: leaf(1.0).add_(1), "no_grad"),
        (lambda: leaf(1.0, 2.0)[0].zero_(), "view of one"),
        (lambda: pydl.no_grad(lambda x: x[:])(leaf(1.0) * 1)[0].mul_(3), "made under no_grad"),
        (lambda: pydl.ones(1).backward(), "does not require grad"),
        (lambda: leaf(1.0, 2.0).backward(), "not a scalar"),
        (lambda: leaf(1.0, 2.0).backward(pydl.ones(3)), "`gradient` has shape"),
        (lambda: setattr(leaf(1.0), "grad", pydl.ones(2)), "cannot have"),
        (lambda: (leaf(1.0) * 2).requires_grad_(False), "only on a leaf"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pydl.PydlError, match=message):
        mistake()


def test_grad_modes_nest_and_belong_to_one_thread():
    x = leaf(1.0)

    def is_recorded():
        return (x * 2).requires_grad

    with pydl.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(is_recorded).result()
        assert pydl.enable_grad()(is_recorded)()
        assert not is_recorded()
    for mode in [pydl.set_grad_enabled(False)] * 2:
        with mode:
            assert not is_recorded()
    assert is_recorded()


def test_no_grad_does_not_leak_from_a_suspended_generator():
    @pydl.no_grad()
    def modes():
        yield pydl.is_grad_enabled()
        yield pydl.is_grad_enabled()

    assert [(inside, pydl.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_a_hook_may_run_backward_through_the_nodes_that_are_waiting():
    x = leaf(2.0)
    square = x * x
    cube, inner = square * x, []
    cube.register_hook(lambda _: inner.extend(pydl.autograd.grad(square, x, retain_graph=True)))
    (cube + square).backward()
    assert (x.grad.item(), inner[0].item()) == (16, 4)


def test_a_backward_that_fails_leaves_no_gradient_waiting():
    x = leaf(2.0)
    square = x * x
    cube = square * x
    loss, refusal = cube + square, cube.register_hook(lambda _: 1 / 0)
    seed = np.ones(1, np.float32)
    reference = weakref.ref(seed)
    with pytest.raises(ZeroDivisionError):
        loss.backward(pydl.from_numpy(seed), retain_graph=True)
    del seed
    refusal.remove()
    assert reference() is None
    assert x.grad is None
    loss.backward()
    assert x.grad.item() == 16


@pytest.mark.parametrize("written", range(6))
def test_a_write_to_any_of_many_saved_tensors_is_caught(written):
    class Total(pydl.autograd.Function):
        @staticmethod
        def forward(ctx, *terms):
            ctx.save_for_backward(*terms)
            return sum(terms)

        @staticmethod
        def backward(ctx, grad):
            return (grad,) * 6

    terms = [leaf(1.0) * 2 for _ in range(6)]
    total = Total.apply(*terms)
    total.backward(retain_graph=True)
    terms[written].add_(1)
    with pytest.raises(AutogradError, match="inplace"):
        total.backward()


@pytest.mark.parametrize("inputs", [1, 5])
def test_a_cycle_through_the_graph_is_collected(inputs):
    weight = nn.Parameter(pydl.ones(2))
    weight.last_result = pydl.cat([weight] * inputs).tanh()
    reference = weakref.ref(weight)
    del weight
    gc.collect()
    assert reference() is None


def test_a_long_chain_is_hidden_from_the_collector_only_while_no_cycle_is_possible():
    gc.collect()  # Earlier tests' hooks.
    x = y = leaf(1.0)
    for _ in range(3000):
        side = x.tanh()
        y = y * side
    assert not gc.is_tracked(y.grad_fn)
    assert not gc.is_tracked(side.grad_fn)
    x.register_hook(lambda grad, y=y: grad)
    assert gc.is_tracked(y.grad_fn)
    reference = weakref.ref(x)
    del x, y, side
    gc.collect()
    assert reference() is None
