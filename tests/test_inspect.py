import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import pydl
from pydl import nn
from pydl._core.tensor.device import CPU


def test_tape_lists_ops_in_the_order_they_ran():
    model = nn.Linear(1, 2, bias=False)
    model.weight.data.fill_(1)
    a, b = model(pydl.ones(3, 1)).unbind(1)
    early, late = b.exp(), a * 4
    late.retain_grad()
    loss = (late + early).sum()
    assert [line.grad for line in pydl.tape(loss)] == [None] * 8
    loss.backward()
    assert str(pydl.tape(loss, model)).splitlines() == [
        "1. float32[2, 1] = leaf weight  grad norm 14.51",
        "2. float32[3, 2] = linear(const, #1, const)",
        "3. float32[3] = unbind(#2)",
        "4. float32[3] = unbind(#2)",
        "5. float32[3] = exp(#4)",
        "6. float32[3] = mul(#3, const)  grad norm 1.732",
        "7. float32[3] = add(#6, #5)",
        "8. float32[] = sum(#7)",
    ]
    assert [line.op for line in pydl.tape(model.weight)] == ["leaf"]
    with pytest.raises(pydl.errors.AutogradError, match="nothing was recorded"):
        pydl.tape(loss.detach())


def test_profile_counts_calls_and_bytes_where_they_happen():
    layer, x = nn.Linear(8, 16), pydl.ones(4, 8)
    with pydl.profile() as p, ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            y = layer(x).tanh()
            pydl.cat([y, y]).sum().backward()
        pool.submit(layer, x).result()
        with p.section("mine"):
            x.view(-1)
    layer(x)
    assert [p[op].calls for op in ("linear", "tanh", "cat", "sum", "backward", "mine")] == [3, 3, 3, 3, 3, 1]
    assert p["tanh"].allocated_bytes == p["tanh"]["pointwise.unary"].allocated_bytes == 3 * 4 * 16 * 4
    assert (p["backward"]["tanh.backward"].calls, p["mine"]["view"].calls) == (3, 1)
    assert "\n  linear.backward " in p.table(depth=2)
    assert "pointwise.unary" in str(p)
    assert "pointwise.unary" not in p.table(depth=1)


def test_profile_charges_time_to_the_rule_that_spent_it():
    class Slow(pydl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(lambda ctx, grad: time.sleep(0.01) or grad)

    with pydl.profile() as p:
        Slow.apply(pydl.ones(1, requires_grad=True)).backward()
    assert p.total.seconds > p["backward"].seconds > p["backward"]["Slow.backward"].seconds >= 0.009


def step_with_every_shortcut():
    """Stacked products, one part of a `cat`, sums by id, and gradients written in place."""
    pydl.manual_seed(0)
    embed, rnn, cell, output = layers = nn.ModuleList(
        [nn.Embedding(9, 16), nn.GRU(16, 8), nn.Linear(16, 8), nn.Linear(8, 5)]
    )
    state = rnn(embed(pydl.randint(9, (40, 4))))[1][0]
    for item in pydl.randn(6, 4, 8):
        state = cell(pydl.cat([item, state], 1)).tanh().relu()
    return nn.functional.cross_entropy(output(state), pydl.randint(5, (4,))), layers


def test_backward_under_the_profiler_is_the_backward_that_trains():
    found = []
    for context in (nullcontext(), pydl.profile()):
        (loss, layers), before = step_with_every_shortcut(), CPU.memory.allocated_bytes()
        with context:
            loss.backward()
        found.append((CPU.memory.allocated_bytes() - before, [each.grad.tolist() for each in layers.parameters()]))
    assert found[0] == found[1]
    assert context["backward"]["linear.backward"]["gemm.matmul_columns"].calls == 6
    assert context["backward"]["linear.weight_gradient"]["row_products.finish"].calls == 1


def test_the_profile_lists_only_what_users_know():
    with pydl.profile() as p:
        loss, layers = step_with_every_shortcut()
        loss.backward()
        nn.utils.clip_grad_norm_(layers.parameters(), 1)
        pydl.optim.Adam(layers.parameters()).step()
    public = {*dir(pydl), *dir(pydl.Tensor), *dir(nn), *dir(nn.functional), "index", "step"}
    labels = {line.split()[0] for line in p.table().splitlines()[3:]}
    steps = {label for label in labels if label.endswith((".backward", ".weight_gradient"))} | {"accumulate"}
    kernels = {label for label in labels - steps if "." in label}
    assert "cross_entropy" in p.total.children
    assert labels - steps - kernels <= public
    assert all(hasattr(getattr(CPU, label.split(".")[0]), label.split(".")[1]) for label in kernels)


def test_profile_survives_errors():
    with pydl.profile() as p:
        with pytest.raises(pydl.errors.ShapeError):
            pydl.ones(2) + pydl.ones(3)
        with pytest.raises(pydl.errors.UnsupportedError, match="another profile"), pydl.profile():
            pass
        pydl.ones(2).exp()
    assert (p["add"].calls, p["exp"].calls, p["ones"].calls) == (1, 1, 3)


def test_summary():
    shared = nn.Linear(4, 4)
    model = nn.Sequential(shared, nn.Sequential(nn.Dropout(), shared), nn.GRU(4, 2).requires_grad_(False).eval())
    report = pydl.summary(model, pydl.ones(5, 3, 4))
    assert [tuple(layer) for layer in report.layers] == [
        ("", "Sequential", [(5, 3, 2), (1, 3, 2)], 1, 68),
        ("0", "Linear", [(5, 3, 4)], 2, 20),
        ("1", "Sequential", [(5, 3, 4)], 1, 20),
        ("1.0", "Dropout", [(5, 3, 4)], 1, 0),
        ("2", "GRU", [(5, 3, 2), (1, 3, 2)], 1, 48),
    ]
    assert str(report).endswith("68 parameters, 20 of them trainable; 272 B with the buffers")
    assert ([part.training for part in model], shared._forward_hooks) == ([True, True, False], {})
    assert pydl.summary(model).layers[1].calls == 0
