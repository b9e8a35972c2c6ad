"""Every row, for value and gradient: against its twin and against PyTorch, on a fixed case and on random ones."""

import gc
import re
import weakref

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies

import pydl
from support.checks import (
    assert_higher_derivatives_match,
    assert_matches_peer,
    assert_matches_twin,
    assert_second_derivatives_match_peer,
)
from support.layouts import LAYOUTS
from table.row import Layer
from table.rows import all_rows
from table.sizes import DrawnSizes, FixedSizes

# PyTorch's own notices, that an op is old or new.
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*Triggered internally at:UserWarning")

ROWS = all_rows()
SHARED_ROWS = [name for name, row in ROWS.items() if row.in_torch]
FIRST_ORDER_IN_TORCH = re.compile(
    "Hardsigmoid|embedding_bag|EmbeddingBag|[cp]dist|layer_norm with a bias alone|Multi(Label)?MarginLoss"
    "|ctc_loss|CTCLoss"
)
SEEDED = settings(max_examples=8, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)


def against_twin(row, inputs, layouts):
    options = {"layouts": layouts, "detached": row.detached, "tolerance": row.tolerance}
    assert_matches_twin(lambda *tensors: row.run(pydl, *tensors), row.twin, *inputs, **options)


def against_torch(torch, row, inputs, layouts):
    ours, theirs = (lambda *tensors: row.run(pydl, *tensors)), (lambda *tensors: row.in_torch(torch, *tensors))
    assert_matches_peer(ours, torch, theirs, *inputs, layouts=layouts, tolerance=row.tolerance)


def random_case(row, data):
    rng = np.random.default_rng(data.draw(strategies.integers(0, 99)))
    inputs = row.draw(rng, DrawnSizes(data.draw))
    return inputs, data.draw(strategies.lists(strategies.sampled_from(list(LAYOUTS)), min_size=3, max_size=3))


@pytest.mark.parametrize("name", ROWS)
def test_twin(name, rng):
    inputs = ROWS[name].draw(rng, FixedSizes())
    for layout in ("contiguous", "transposed", "every_other"):
        against_twin(ROWS[name], inputs, [layout])


@pytest.mark.parametrize("name", ROWS)
@SEEDED
@given(data=strategies.data())
def test_twin_on_random_cases(name, data):
    against_twin(ROWS[name], *random_case(ROWS[name], data))


def against_differences(row, inputs, layouts, order):
    options = {"layouts": layouts, "tolerance": row.tolerance, "order": order}
    assert_higher_derivatives_match(lambda *tensors: row.run(pydl, *tensors), *inputs, **options)


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("name", ROWS)
def test_higher_derivatives(name, order, rng):
    against_differences(ROWS[name], ROWS[name].draw(rng, FixedSizes()), ["contiguous"], order)


@pytest.mark.parametrize("name", ROWS)
@settings(SEEDED, max_examples=3)
@given(data=strategies.data())
def test_second_derivatives_on_random_cases(name, data):
    against_differences(ROWS[name], *random_case(ROWS[name], data), 2)


@pytest.mark.parametrize("name", ROWS)
def test_inputs_are_freed_without_the_cycle_collector(name, rng):
    arrays = [np.array(each) for each in ROWS[name].draw(rng, FixedSizes())]
    references = [weakref.ref(array) for array in arrays]
    gc.disable()
    try:
        ROWS[name].run(pydl, *[pydl.from_numpy(array).requires_grad_(array.dtype.kind == "f") for array in arrays])
        del arrays
        assert all(reference() is None for reference in references)
    finally:
        gc.enable()


@pytest.mark.torch
@pytest.mark.parametrize("name", SHARED_ROWS)
def test_torch(torch, name, rng):
    against_torch(torch, ROWS[name], ROWS[name].draw(rng, FixedSizes()), ["contiguous"])


@pytest.mark.torch
@pytest.mark.parametrize("name", SHARED_ROWS)
@SEEDED
@given(data=strategies.data())
def test_torch_on_random_cases(torch, name, data):
    against_torch(torch, ROWS[name], *random_case(ROWS[name], data))


@pytest.mark.torch
@pytest.mark.parametrize("name", [name for name in SHARED_ROWS if not FIRST_ORDER_IN_TORCH.search(name)])
def test_torch_second_derivatives(torch, name, rng):
    row = ROWS[name]
    ours, theirs = (lambda *tensors: row.run(pydl, *tensors)), (lambda *tensors: row.in_torch(torch, *tensors))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # The fused one is first order.
        assert_second_derivatives_match_peer(ours, torch, theirs, *row.draw(rng, FixedSizes()), tolerance=row.tolerance)


@pytest.mark.torch
@pytest.mark.parametrize("name", [name for name in SHARED_ROWS if isinstance(ROWS[name], Layer)])
def test_layer_has_the_state_of_torchs(torch, name):
    def described(lib):
        state = ROWS[name].build(lib.nn).state_dict()
        return [(key, tuple(value.shape), str(value.dtype).split(".")[1]) for key, value in state.items()]

    assert described(pydl) == described(torch)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: x * x + 1e-3,
        lambda x: x * x.detach(),
        lambda x: (x * x).detach(),
        lambda x: (x * x).double(),
        lambda x: pydl.cat([x[:-1] * x[:-1], (x * x)[-1:].detach()]),
    ],
)
def test_the_checks_catch_a_wrong_value_or_gradient(rng, wrong):
    with pytest.raises(AssertionError):
        assert_matches_twin(wrong, np.square, rng.uniform(0.5, 2, 1000))
    with pytest.raises(AssertionError):
        assert_matches_peer(wrong, pydl, lambda x: x * x, rng.uniform(0.5, 2, 1000))


class SquareWithoutHistory(pydl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0].detach()


def test_the_checks_catch_a_wrong_second_derivative(rng):
    with pytest.raises(AssertionError):
        assert_higher_derivatives_match(SquareWithoutHistory.apply, rng.uniform(0.5, 2, 10))
    with pytest.raises(AssertionError):
        assert_second_derivatives_match_peer(SquareWithoutHistory.apply, pydl, pydl.square, rng.uniform(0.5, 2, 10))
