import inspect
from operator import attrgetter

import numpy as np
import pytest

import pydl
from support.checks import assert_close
from support.optimizers import RULES
from support.schedules import SCHEDULES, STEPS, follow, new_optimizer

pytestmark = pytest.mark.torch


def converted(value, lib):
    if isinstance(value, dict):
        return {key: converted(item, lib) for key, item in value.items()}
    return lib.from_numpy(value.numpy().copy()) if hasattr(value, "numpy") else value


def described(optimizer):
    state = optimizer.state_dict()
    return state["param_groups"], {number: set(each) for number, each in state["state"].items()}


@pytest.mark.parametrize(("name", "options"), RULES, ids=str)
def test_steps_agree_and_states_can_be_swapped(torch, rng, name, options):
    libs, start = (pydl, torch), rng.standard_normal((5, 3))
    weights = [lib.tensor(start, requires_grad=True) for lib in libs]
    ours, theirs = (getattr(lib.optim, name)([each], **options) for lib, each in zip(libs, weights, strict=True))
    tolerance = 1e-6 if name in ("ASGD", "NAdam") else None  # PyTorch keeps their scalars in float32.
    for step in range(8):  # RAdam changes its formula at the sixth.
        grad = rng.standard_normal((4, 3))
        for lib, weight, optimizer in zip(libs, weights, (ours, theirs), strict=True):
            optimizer.zero_grad()
            rows = lib.nn.functional.embedding(lib.tensor([step % 5, 1, 1, 4]), weight, sparse=name == "SparseAdam")
            rows.backward(lib.tensor(grad))
            optimizer.step()
        assert_close(weights[0], weights[1].detach(), tolerance)
        for key, value in theirs.state.get(weights[1], {}).items():
            assert_close(ours.state[weights[0]][key], value, tolerance)
        assert described(ours) == described(theirs)
        if step == 2:
            states = converted(theirs.state_dict(), pydl), converted(ours.state_dict(), torch)
            ours.load_state_dict(states[0])
            if name != "SparseAdam":  # PyTorch's counts its steps in a plain integer.
                theirs.load_state_dict(states[1])


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_agree_and_pytorchs_state_loads(torch, name, kind):
    ours, restored, theirs = (
        SCHEDULES[name](lib.optim.lr_scheduler, new_optimizer(lib, kind)) for lib in (pydl, pydl, torch)
    )
    expected = follow(theirs, range(7))
    restored.load_state_dict(theirs.state_dict())
    expected += follow(theirs, range(7, STEPS))
    np.testing.assert_allclose(follow(ours, range(STEPS)), expected, rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(follow(restored, range(7, STEPS)), expected[7:], rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("path", ["optim", "optim.lr_scheduler", "nn.init"])
def test_arguments_and_defaults_are_pytorchs(torch, path):
    def arguments(function):
        return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]

    ours, theirs = map(attrgetter(path), (pydl, torch))
    for name in ours.__all__:
        if callable(getattr(ours, name)) and name != "irnn_":
            assert arguments(getattr(ours, name)) == arguments(getattr(theirs, name)), name
