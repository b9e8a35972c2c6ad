import io

import numpy as np
import pytest

import pydl
from pydl import errors, optim


def problem(lib, **options):
    """A regression with one minimum, and a parameter that it never uses."""
    rng = np.random.default_rng(0)
    x, y = lib.tensor(rng.normal(size=(20, 4))), lib.tensor(rng.normal(size=(20, 2)))
    parameters = [lib.zeros(shape, dtype=lib.float64, requires_grad=True) for shape in ((4, 2), (3,))]
    optimizer = lib.optim.LBFGS(parameters, **options)

    def closure():
        optimizer.zero_grad()
        loss = (x @ parameters[0] - y).square().mean()
        loss.backward()
        return loss

    return optimizer, closure, parameters[0], np.linalg.lstsq(x.numpy(), y.numpy(), rcond=None)[0]


def test_it_finds_the_least_squares_solution():
    optimizer, closure, weight, solution = problem(pydl, tolerance_change=1e-14)
    optimizer.step(closure)
    np.testing.assert_allclose(weight.detach().numpy(), solution, atol=1e-5)


@pytest.mark.torch
@pytest.mark.parametrize("options", [{}, {"lr": 0.3, "max_iter": 3, "history_size": 2}, {"lr": 0.5, "max_eval": 3}])
def test_it_follows_pytorch(torch, options):
    def follow(lib):
        optimizer, closure, weight, _ = problem(lib, **options)
        losses = [optimizer.step(closure).item() for _ in range(4)]
        return [*losses, *weight.flatten().tolist(), optimizer.state[weight]["func_evals"]]

    np.testing.assert_allclose(follow(pydl), follow(torch), rtol=1e-8)


def valley(lib, **options):
    """Rosenbrock's function, whose minimum is at (1, 1)."""
    point = lib.tensor([-1.2, 1.0], dtype=lib.float64, requires_grad=True)
    optimizer, visited = lib.optim.LBFGS([point], line_search_fn="strong_wolfe", **options), []

    def closure():
        optimizer.zero_grad()
        loss = 100 * (point[1] - point[0] ** 2) ** 2 + (1 - point[0]) ** 2
        loss.backward()
        visited.append(point.tolist())
        return loss

    return optimizer, closure, point, visited


@pytest.mark.parametrize("lr", [1e-3, 1, 50])
def test_the_line_search_only_descends_whatever_its_first_length(lr):
    optimizer, closure, point, _ = valley(pydl, lr=lr, max_iter=1, max_eval=25, tolerance_change=1e-14)
    losses = [optimizer.step(closure).item() for _ in range(90)]
    assert losses == sorted(losses, reverse=True)
    assert point.tolist() == pytest.approx([1, 1], abs=1e-5)


def test_the_line_search_backs_away_from_nan():
    point = pydl.tensor([3.0], requires_grad=True)
    optimizer = optim.LBFGS([point], lr=100, max_eval=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (point - point.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert point.item() == pytest.approx(1, abs=1e-3)


@pytest.mark.torch
@pytest.mark.parametrize("options", [{}, {"lr": 0.01, "max_iter": 8}, {"lr": 20, "max_iter": 5, "max_eval": 40}])
def test_the_line_search_visits_pytorchs_points(torch, options):
    def follow(lib):
        optimizer, closure, _, visited = valley(lib, **options)
        optimizer.step(closure)
        return visited

    np.testing.assert_allclose(follow(pydl), follow(torch), rtol=1e-6)


def test_it_resumes_from_a_file():
    optimizer, closure, weight, _ = problem(pydl, lr=0.3, max_iter=3)
    resumed, its_closure, its_weight, _ = problem(pydl)
    optimizer.step(closure)
    pydl.save(optimizer.state_dict(), file := io.BytesIO())
    resumed.load_state_dict(pydl.load(io.BytesIO(file.getvalue())))
    its_weight.data.copy_(weight.data)
    optimizer.step(closure)
    resumed.step(its_closure)
    assert its_weight.tolist() == weight.tolist()


def test_refusals():
    with pytest.raises(errors.ArgumentError, match="line_search_fn"):
        problem(pydl, line_search_fn="armijo")
    with pytest.raises(errors.ArgumentError, match="history_size"):
        problem(pydl, history_size=0)
    with pytest.raises(errors.ArgumentError, match="closure"):
        problem(pydl)[0].step()
    with pytest.raises(errors.ArgumentError, match="one group"):
        optim.LBFGS([{"params": pydl.ones(1)}, {"params": pydl.ones(1)}])
