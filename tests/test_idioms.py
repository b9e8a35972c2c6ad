"""Lines from everyday scripts. Each expected answer is also checked against PyTorch."""

import collections
import importlib
import io

import numpy as np
import pytest

import pydl
from pydl import errors


@pytest.fixture
def lib(lib):
    yield lib
    lib.set_printoptions(profile="default")


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (1.5, "1.5000"),
        ([1.0, -20.0], "[  1., -20.]"),
        ([0.5, 100.25], "[  0.5000, 100.2500]"),
        ([1e-6, 1.0], "[1.0000e-06, 1.0000e+00]"),
        ([0.0, 0.25, np.nan, -np.inf], "[0.0000, 0.2500,    nan,   -inf]"),
        ([[1, 20], [-3, 4]], "[[ 1, 20],\n        [-3,  4]]"),
        ([True, False], "[ True, False]"),
        ([[]], "[], size=(1, 0)"),
    ],
)
def test_printing(lib, values, text):
    assert str(lib.tensor(values)) == f"tensor({text})"


def test_print_options(lib):
    lib.set_printoptions(precision=2, sci_mode=False)
    assert str(lib.tensor([1e-6, 1.0])) == "tensor([0.00, 1.00])"
    lib.set_printoptions(threshold=3, edgeitems=1)
    assert str(lib.tensor([1, 2000, 3, 4])).replace(" ", "") == "tensor([1,...,4])"
    lib.set_printoptions(profile="full")
    assert "..." not in str(lib.zeros(2000))


@pytest.mark.filterwarnings("ignore:__array_wrap__:DeprecationWarning")
def test_numpy_functions_take_tensors(lib):
    x = lib.tensor([4.0, 9.0])
    assert isinstance(np.sqrt(x), lib.Tensor)
    assert np.sqrt(x).tolist() == [2, 3]
    assert not np.isnan(x.sum())
    assert (np.float64(2) * x.requires_grad_()).requires_grad
    with pytest.raises(RuntimeError, match="detach"):
        np.sqrt(x)


def test_results_that_can_be_viewed_flat(lib):
    x = lib.tensor([[1.0, 2], [3, 4]]).t()
    assert x.cumsum(0).view(-1).tolist() == [1, 3, 3, 7]
    assert x.cumprod(0).view(-1).tolist() == [1, 3, 2, 12]
    assert x.masked_fill(x > 3, 0).view(-1).tolist() == [1, 3, 2, 0]
    assert lib.arange(2).expand(2, 2).float().view(-1).tolist() == [0, 1, 0, 1]


def test_making_tensors(lib):
    assert lib.tensor(collections.deque([1.0, 2.0])).dtype is lib.float32
    assert lib.as_tensor(np.array([1, 60000], np.uint16), dtype=lib.long).tolist() == [1, 60000]
    array = np.zeros(1, np.float32)
    lib.as_tensor(array, dtype=lib.float32).add_(1)
    assert array[0] == 1


def test_small_spellings(lib):
    x = lib.tensor([[3.0, 4], [0, 1]])
    assert (x.shape + x.shape).numel() == 16
    assert reversed(x).tolist() == [[0, 1], [3, 4]]
    assert lib.linalg.norm(x, axis=1).tolist() == [5, 1]
    assert lib.cosine_similarity(x, x).tolist() == pytest.approx([1, 1])
    assert lib.pairwise_distance(x, x * 0).tolist() == pytest.approx([5, 1], abs=1e-5)
    assert lib.random.manual_seed(3.5).initial_seed() == 3
    assert isinstance(None, lib.LongTensor | None)


def test_import_paths(lib):
    assert importlib.import_module(f"{lib.__name__}.backends.cudnn") is lib.backends.cudnn
    assert isinstance(lib.nn.BatchNorm2d(1), lib.nn.modules.batchnorm._BatchNorm)
    assert isinstance(lib.nn.ConvTranspose2d(1, 1, 1), lib.nn.modules.conv._ConvNd)
    assert isinstance(lib.nn.NLLLoss(), importlib.import_module(f"{lib.__name__}.nn.modules.loss")._Loss)


@pytest.mark.parametrize("place", ["cpu", {"cuda:0": "cpu"}, lambda storage, location: storage, lambda *_: None])
def test_map_location(lib, place):
    lib.save({"x": lib.ones(2)}, file := io.BytesIO())
    assert lib.load(io.BytesIO(file.getvalue()), map_location=place)["x"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x.size(1.0), "size: `dim`"),
        (lambda x: x.stride(5), "`dim` is 5"),
        (lambda x: x.tril(1.5), "tril: expected integers"),
        (lambda x: x[0].fill_diagonal_(1), "2-dimensional"),
        (lambda x: pydl.nn.functional.dropout(x, None), "`p` must be a number"),
        (lambda x: pydl.arange(0, 5, 2**70), "int64"),
        (lambda x: pydl.set_printoptions(precision=-1), "`precision`"),
        (lambda x: pydl.set_printoptions(profile="long"), "`profile`"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(errors.PydlError, match=words):
        mistake(pydl.ones(2, 2))
