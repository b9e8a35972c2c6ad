import copy
import io

import pytest

import pydl
from pydl import nn
from pydl.optim import SGD, Adam

BUILDERS = [lambda parameters: Adam(parameters, lr=0.1, amsgrad=True), lambda parameters: SGD(parameters, 0.1, 0.9)]


def new_model():
    return nn.Sequential(nn.Embedding(6, 3, sparse=True), nn.Linear(3, 1))


def take_steps(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        model(pydl.tensor([step % 6, 2])).tanh().sum().backward()
        optimizer.step()
    return [parameter.tolist() for parameter in model.parameters()]


def saved(value):
    file = io.BytesIO()
    pydl.save(value, file)
    return file.getvalue()


@pytest.mark.parametrize("build", BUILDERS)
def test_a_restored_run_has_the_same_bits(build):
    model, restored = new_model(), new_model()
    optimizer, restored_optimizer = build(model.parameters()), build(restored.parameters())
    take_steps(model, optimizer, range(5))
    optimizer.param_groups[0]["lr"] = 0.05
    weights, state = pydl.load(io.BytesIO(saved([model.state_dict(), optimizer.state_dict()])))
    restored.load_state_dict(weights)
    restored_optimizer.load_state_dict(state)
    assert take_steps(restored, restored_optimizer, range(5, 10)) == take_steps(model, optimizer, range(5, 10))


@pytest.mark.parametrize("build", BUILDERS)
def test_loading_a_live_state_copies_it(build):
    model, other = new_model(), new_model()
    first, second = build(model.parameters()), build(other.parameters())
    take_steps(model, first, range(2))
    before = saved(first.state_dict())
    second.load_state_dict(first.state_dict())
    take_steps(other, second, range(2))
    assert saved(first.state_dict()) == before != saved(second.state_dict())


def test_groups_closures_and_parameters_without_a_gradient():
    a, b, unused = (pydl.zeros(1, requires_grad=True) for _ in range(3))
    optimizer = SGD([{"params": [a, unused]}, {"params": b, "lr": 3}], lr=1, weight_decay=1)
    with pydl.no_grad():
        assert optimizer.step(lambda: (a + b).backward() or "result") == "result"
    assert (a.item(), b.item(), unused.item()) == (-1, -3, 0)


def test_a_refused_step_changes_nothing():
    model = new_model()
    optimizer = Adam(model.parameters())
    before = take_steps(model, optimizer, range(1))
    optimizer.state[model[1].bias]["exp_avg"] = pydl.zeros(0)
    with pytest.raises(pydl.PydlError, match="exp_avg"):
        optimizer.step()
    assert take_steps(model, optimizer, ()) == before


def test_a_subclass_may_keep_state_of_any_shape():
    parameter = nn.Parameter(pydl.ones(3, 4))
    optimizer = pydl.optim.Optimizer([parameter], {})
    optimizer.state[parameter]["per_row"] = pydl.arange(3)
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[parameter]["per_row"].tolist() == [0, 1, 2]


def test_a_state_for_other_shapes_is_refused():
    model = new_model()
    optimizer = Adam(model.parameters())
    take_steps(model, optimizer, range(1))
    reordered = Adam(list(copy.deepcopy(model).parameters())[::-1])
    with pytest.raises(pydl.PydlError, match="the saved `exp_avg` has shape"):
        reordered.load_state_dict(optimizer.state_dict())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: SGD([]), "empty parameter list"),
        (lambda p: SGD(p), "iterable of tensors"),
        (lambda p: SGD([p, p]), "twice"),
        (lambda p: SGD([p * 2]), "computed from others"),
        (lambda p: SGD([p], lr=-1), "`lr`"),
        (lambda p: SGD([p], nesterov=True), "nesterov"),
        (lambda p: Adam([p], betas=(0.9, 1)), "betas"),
        (lambda p: Adam([p]).load_state_dict(Adam([p, nn.Parameter()]).state_dict()), r"groups of \[2\]"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(pydl.PydlError, match=message):
        build(nn.Parameter(pydl.ones(1)))


def test_clipping_norms_that_overflow_or_are_not_finite():
    parameter = nn.Parameter(pydl.zeros(4))
    parameter.grad = pydl.full((4,), 1e30)
    assert nn.utils.clip_grad_norm_(parameter, 1).item() == pytest.approx(2e30)
    assert parameter.grad.tolist() == pytest.approx([0.5] * 4)
    parameter.grad[0] = float("nan")
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameter, 1, error_if_nonfinite=True)
