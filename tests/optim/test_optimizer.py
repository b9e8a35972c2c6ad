import copy
from functools import partial

import pytest

import pydl
from pydl import nn
from pydl.optim import SGD, Adagrad, Adam, AdamW, RMSprop
from pydl.optim.optimizer import required
from support.optimizers import RULES, saved, through_a_file

BUILDERS = [partial(getattr(pydl.optim, name), lr=0.1, **options) for name, options in RULES]


def new_model():
    return nn.Sequential(nn.Embedding(6, 3, sparse=True), nn.Linear(3, 1))


def take_steps(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        model(pydl.tensor([step % 6, 2])).tanh().sum().backward()
        optimizer.step()
    return [parameter.tolist() for parameter in model.parameters()]


@pytest.mark.parametrize("build", BUILDERS)
def test_a_restored_run_has_the_same_bits(build):
    model, restored = new_model(), new_model()
    optimizer, restored_optimizer = build(model.parameters()), build(restored.parameters())
    take_steps(model, optimizer, range(5))
    optimizer.param_groups[0]["lr"] = 0.05
    weights, state = through_a_file([model.state_dict(), optimizer.state_dict()])
    restored.load_state_dict(weights)
    restored_optimizer.load_state_dict(state)
    assert take_steps(restored, restored_optimizer, range(5, 10)) == take_steps(model, optimizer, range(5, 10))


@pytest.mark.parametrize("build", BUILDERS[1:])  # Plain SGD has no state.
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


class SignDescent(pydl.optim.Optimizer):
    def __init__(self, params, lr=required):
        super().__init__(params, {"lr": lr})

    @pydl.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                total = self.state[parameter].setdefault("total", pydl.zeros_like(parameter)).add_(parameter.grad)
                parameter.add_(total / total.abs(), alpha=-group["lr"])


def test_a_users_optimizer_steps_and_its_state_follows_the_parameters_precision():
    single, double = nn.Parameter(pydl.zeros(2)), nn.Parameter(pydl.zeros(2).double())
    first, second = SignDescent([("w", single)], 0.5), SignDescent([double], 9)
    single.grad, double.grad = pydl.tensor([3.0, -3.0]), pydl.tensor([-1.0, 4.0]).double()
    first.step()
    second.load_state_dict(through_a_file(first.state_dict()))
    second.step()
    assert (single.tolist(), double.tolist()) == ([-0.5, 0.5], [-0.5, -0.5])
    assert second.state[double]["total"].dtype == pydl.float64
    assert second.param_groups[0]["param_names"] == ["w"]


@pytest.mark.parametrize(("kind", "moved"), [(SGD, -0.2), (Adagrad, -0.1), (Adam, -0.1)])
def test_a_row_that_is_used_twice_takes_one_step(kind, moved):
    table = nn.Embedding(3, 1, sparse=True, padding_idx=2)
    optimizer = kind([nn.init.zeros_(table.weight)], lr=0.1)
    for ids, norm in [([1, 1], 2), ([2, 2], 0)]:
        optimizer.zero_grad()
        table(pydl.tensor(ids)).sum().backward()
        assert nn.utils.clip_grad_norm_(table.parameters(), 10).item() == norm
        optimizer.step()
        assert table.weight.flatten().tolist() == pytest.approx([0, moved, 0])


def test_a_parameter_that_joins_late_has_its_own_bias_correction():
    early, late = nn.Parameter(pydl.tensor(0.0)), nn.Parameter(pydl.tensor(0.0))
    optimizer = Adam([early, late], lr=pydl.tensor(0.5))
    for used in ([early], [early], [early, late]):
        optimizer.zero_grad()
        sum(used).backward()
        optimizer.step()
    assert [early.item(), late.item()] == pytest.approx([-1.5, -0.5])
    assert [optimizer.state[each]["step"].item() for each in (early, late)] == [3, 1]


def test_asgd_averages_the_weights_since_t0():
    parameter, visited = nn.Parameter(pydl.zeros(19)), []
    optimizer = pydl.optim.ASGD([parameter], lr=0.1, t0=2)
    for _ in range(9):
        parameter.grad = pydl.randn(19)
        optimizer.step()
        visited.append(parameter.detach().clone())
    pydl.testing.assert_close(optimizer.state[parameter]["ax"], pydl.stack(visited[3:]).mean(0))


def test_asgd_starts_the_average_of_an_unused_row_at_its_weights():
    model = new_model()
    optimizer = pydl.optim.ASGD(model.parameters())
    assert take_steps(model, optimizer, range(2))[0] == optimizer.state[model[0].weight]["ax"].tolist()


def test_a_copy_of_model_and_optimizer_goes_its_own_way():
    model = new_model()
    optimizer = AdamW(model.parameters())
    take_steps(model, optimizer, range(2))
    assert take_steps(*copy.deepcopy((model, optimizer)), range(3)) == take_steps(model, optimizer, range(3))


def test_centered_rmsprop_stays_finite_under_a_steady_gradient():
    parameter = nn.Parameter(pydl.zeros(100))
    optimizer, parameter.grad = RMSprop([parameter], alpha=0.5, centered=True), pydl.rand(100)
    for _ in range(60):
        optimizer.step()
    assert parameter.isfinite().all()


def test_a_step_between_forward_and_backward_is_caught():
    parameter = nn.Parameter(pydl.ones(2))
    loss, parameter.grad = (parameter * parameter).sum(), pydl.ones(2)
    SGD([parameter]).step()
    with pytest.raises(pydl.errors.AutogradError):
        loss.backward()


def test_a_state_for_other_shapes_is_refused():
    model = new_model()
    optimizer = Adam(model.parameters())
    take_steps(model, optimizer, range(1))
    reordered = Adam(list(copy.deepcopy(model).parameters())[::-1])
    with pytest.raises(pydl.PydlError, match="load_state_dict: `exp_avg` has shape"):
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
        (lambda p: SGD([p], lr="0.1"), "must be a number"),
        (lambda p: SGD({p}), "fixed order"),
        (lambda p: SGD([{"lr": 1}]), "'params'"),
        (lambda p: SGD([p], differentiable=True), "differentiable"),
        (lambda p: pydl.optim.Adadelta([p], rho=2), "`rho`"),
        (lambda p: SignDescent([p]), "required option `lr`"),
        (lambda p: SGD([p]).load_state_dict({"weight": p}), "not an optimizer's state"),
        (lambda p: SGD([p]).load_state_dict(Adam([p]).state_dict()), "another kind"),
        (lambda p: pydl.optim.NAdam([p]).load_state_dict(Adam([p]).state_dict()), "another kind"),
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
