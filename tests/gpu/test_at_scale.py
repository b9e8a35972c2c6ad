"""Sizes for a real GPU, where blocks run at once. Some need more blocks than one grid has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.nn import functional as F
from support.checks import assert_close
from support.devices import assert_same_on_both, with_input

pytestmark = pytest.mark.usefixtures("hardware")

LAYERS = {
    "Linear": (lambda: nn.Linear(1100, 700), (900, 1100)),
    "GELU": (nn.GELU, (17_000_000,)),
    "Softmax": (lambda: nn.Softmax(1), (70_000, 40)),
    "LayerNorm": (lambda: nn.LayerNorm(48), (70_000, 48)),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(24), (64, 24, 30, 30)),
    "Conv2d": (lambda: nn.Conv2d(16, 32, 3, padding=1), (48, 16, 28, 28)),
    "MaxPool2d": (lambda: nn.MaxPool2d(3, 2), (64, 16, 41, 41)),
    "LSTM": (lambda: nn.LSTM(40, 130, 2, bidirectional=True), (60, 45, 40)),
    "wide LSTM": (lambda: nn.LSTM(40, 600, layer_norm=True, peephole=True), (9, 150, 40)),
    "GRU": (lambda: nn.GRU(40, 200, recurrent_dropout=0.2), (50, 33, 40)),
    "TransformerEncoderLayer": (lambda: nn.TransformerEncoderLayer(64, 4, 96, 0.1, "gelu"), (300, 12, 64)),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(pydl.float32, 1e-3), (pydl.float64, 1e-9)], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, dtype, tolerance):
    build, shape = LAYERS[name]
    assert_same_on_both(build().to(dtype), with_input(*shape, dtype=dtype), tolerance)


@pytest.mark.parametrize("sparse", [False, True])
def test_many_blocks_add_to_the_same_rows(rng, sparse):
    frequencies = 1 / np.arange(1, 50_001)
    words = pydl.tensor(rng.choice(50_000, 20_000, p=frequencies / frequencies.sum()))
    tree = nn.SoftmaxTree(70, pydl.Tree.from_counts(frequencies), sparse=sparse)

    def run(model, device):
        return [model[1](model[0](words[:-1].to(device)), words[1:].to(device))]

    assert_same_on_both(nn.ModuleList([nn.Embedding(50_000, 70, sparse=sparse), tree]).double(), run, 1e-9)


def test_a_tensor_of_more_than_2_to_the_31_elements():
    try:
        x = pydl.zeros(2**16 + 1, 2**15, device="cuda")
    except pydl.cuda.OutOfMemoryError:
        pytest.skip("needs 9 GB on the GPU")
    x[-1, -1] = 2
    x.add_(pydl.arange(2.0**15, device="cuda"))
    assert x[-1, -2:].tolist() == [2**15 - 2, 2**15 + 1]
    assert F.cross_entropy(x, pydl.full((len(x),), 2**15 - 1, device="cuda"), reduction="none")[-2:].tolist() == (
        pytest.approx([np.log(np.e / (np.e - 1)), np.log1p(np.exp(-2) / (np.e - 1))], rel=1e-4)
    )
    del x
    pydl.cuda.empty_cache()


def test_threads_share_a_model():
    model, inputs = nn.LSTM(30, 300).cuda(), pydl.randn(24, 20, 200, 30, device="cuda").unbind()
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(pydl.no_grad()(lambda x: model(x)[0]), inputs))
    for x, output in zip(inputs, outputs, strict=True):
        assert_close(output, model(x)[0], 1e-6)
