"""What the table's random values do not reach in the rarer ops, and that they load only when used."""

import math

import pytest

import pydl
from pydl import linalg
from support.checks import assert_close
from support.processes import run_python


def test_a_family_is_loaded_by_its_first_method():
    program = """
import sys, pydl
def loaded():
    return [name.rpartition(".")[2] for name in sys.modules if "._rare." in name or name.startswith("scipy")]
assert loaded() == [], loaded()
assert pydl.tensor([1, 0, 2]).cummax(0).values.tolist() == [1, 1, 2]
assert loaded() == ["scans"] and pydl.Tensor.cummin is pydl.cummin
pydl.special.erf, pydl.Tensor.scatter_reduce_
assert not any(name.startswith("scipy") for name in sys.modules)
sys.modules["scipy"] = None
pydl.ones(1).i0()
try:
    pydl.special.bessel_j0(pydl.ones(1))
except pydl.errors.MissingExtraError as error:
    print(error)
"""
    process = run_python("-c", program)
    assert "`scipy` extra" in process.stdout, process.stderr


def test_nan_and_ties(lib):
    x = lib.tensor([1, 1, math.nan, 3])
    assert x.cummax(0).indices.tolist() == [0, 1, 2, 2]
    assert x.quantile(0).isnan()
    assert x[2:3].nanquantile(0.5).isnan()
    assert x.nanmedian() == 1
    assert lib.zeros(2).scatter_reduce(0, lib.tensor([0, 0, 1, 1]), x, "amax").isnan().tolist() == [False, True]


def test_equal_extremes_share_the_gradient_and_a_zero_factor_has_one(lib):
    for reduce, expected in (("amin", [0.5, 0.5, 1, 0]), ("prod", [2, 2, 3, 0])):
        src = lib.tensor([2.0, 2, 0, 3], requires_grad=True)
        lib.ones(2).scatter_reduce(0, lib.tensor([0, 0, 1, 1]), src, reduce, include_self=False).sum().backward()
        assert src.grad.tolist() == expected


def test_equal_singular_values_have_gradients():
    x = pydl.eye(3, requires_grad=True)
    for function, slope in ((linalg.svdvals, 1), (linalg.eigvalsh, 1), (lambda x: linalg.pinv(x).trace(), -1)):
        assert_close(pydl.autograd.grad(function(x).sum(), x)[0], slope * pydl.eye(3))


def test_least_squares_of_a_singular_matrix_is_the_shortest_solution():
    found = linalg.lstsq(pydl.ones(3, 2), pydl.tensor([1.0, 2, 3]))
    assert_close(found.solution, pydl.ones(2))
    assert found.rank == 1


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.eigh, linalg.qr, linalg.svd, linalg.pinv])
def test_an_infinity_is_refused(function):
    with pytest.raises(linalg.LinAlgError, match="infinity"):
        function(pydl.eye(3) / 0)


def test_cholesky_needs_a_positive_definite_matrix(lib):
    with pytest.raises(lib.linalg.LinAlgError, match="positive-definite"):
        lib.linalg.cholesky(-lib.eye(2))


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_projected_lstm_on_packed_sequences(torch):
    theirs, ours = (lib.nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2) for lib in (torch, pydl))
    ours.load_state_dict({key: pydl.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    x, results = pydl.randn(4, 3, 3).numpy(), []
    for lib, layer in ((pydl, ours), (torch, theirs)):
        output, state = layer(lib.nn.utils.rnn.pack_padded_sequence(lib.tensor(x), [2, 4, 1], enforce_sorted=False))
        results.append([each.detach().numpy() for each in (output.data, *state)])
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)


def test_a_projected_lstm_drops_only_in_training():
    layer, x = pydl.nn.LSTM(3, 5, 2, dropout=0.5, proj_size=2, recurrent_dropout=0.5), pydl.randn(4, 3, 3)
    assert not layer(x)[0].equal(layer(x)[0])
    assert layer.eval()(x)[0].equal(layer(x)[0])
