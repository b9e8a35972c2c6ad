"""The same code, run with pydl and with PyTorch, gives the same numbers."""

import importlib
import inspect
import io
import itertools

import numpy as np
import pytest

import pydl
from support.checks import assert_close

pytestmark = pytest.mark.torch


def arrays_in(state):
    return {name: value.numpy().copy() for name, value in state.items()}


def train(lib, cell, options, optimizer_name, optimizer_options, first_weights=None):
    """The first weights; then each step's loss and gradient norm, and the last weights."""
    nn, rng = lib.nn, np.random.default_rng(0)
    rnn = getattr(nn, cell)(7, 9, **options)
    out = nn.Linear(18 if rnn.bidirectional else 9, 11)
    model = nn.ModuleDict({"embed": nn.Embedding(11, 7, padding_idx=0), "rnn": rnn, "out": out})
    if first_weights is not None:
        model.load_state_dict({name: lib.from_numpy(value) for name, value in first_weights.items()})
    first_weights, results = arrays_in(model.state_dict()), {}
    optimizer = getattr(lib.optim, optimizer_name)(model.parameters(), **optimizer_options)
    for step in range(4):
        tokens, targets = lib.from_numpy(rng.integers(0, 11, (2, 5, 5)))
        x = nn.utils.rnn.pack_padded_sequence(model["embed"](tokens), [2, 5, 1, 4, 4], rnn.batch_first, False)
        features = nn.utils.rnn.pad_packed_sequence(rnn(x)[0], rnn.batch_first)[0] + rnn(model["embed"](tokens))[0]
        loss = nn.functional.cross_entropy(out(features).transpose(1, 2), targets, ignore_index=3)
        optimizer.zero_grad()
        loss.backward()
        results[f"step {step}"] = np.float32([loss.item(), nn.utils.clip_grad_norm_(model.parameters(), 0.2).item()])
        optimizer.step()
    return first_weights, results | arrays_in(model.state_dict())


@pytest.mark.parametrize(
    "optimizer",
    [
        ("SGD", {"lr": 0.5, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.5, "momentum": 0.9, "nesterov": True}),
        ("Adam", {"eps": 1e-4}),
        ("Adam", {"lr": 0.01, "eps": 1e-4, "amsgrad": True, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}])
@pytest.mark.parametrize("cell", ["LSTM", "GRU", "RNN"])
def test_training(torch, cell, options, optimizer):
    first_weights, got = train(pydl, cell, options, *optimizer)
    _, expected = train(torch, cell, options, *optimizer, first_weights)
    assert list(got) == list(expected)
    for name in expected:
        assert_close(got[name], expected[name])


@pytest.mark.parametrize("operation", ["add", "mul", "div", "lt"])
def test_type_promotion(torch, operation):
    def results(lib):
        dtypes = [getattr(lib, name) for name in ("bool", "uint8", "int8", "int32", "int64", "float32", "float64")]
        tensors = [lib.ones(shape, dtype=dtype) for dtype in dtypes for shape in ((), (1,))]
        results = [getattr(lib, operation)(a, b) for a in tensors for b in (*tensors, True, 2, 2.5)]
        return [(str(result.dtype).split(".")[1], result.tolist()) for result in results]

    for (dtype, values), (expected_dtype, expected_values) in zip(results(pydl), results(torch), strict=True):
        assert (dtype, values) == (expected_dtype, pytest.approx(expected_values))


def test_files_pass_both_ways_through_safetensors(torch, tmp_path):
    safetensors = importlib.import_module("safetensors.torch")
    ours, theirs, back = pydl.nn.GRU(3, 4, 2), torch.nn.GRU(3, 4, 2), pydl.nn.GRU(3, 4, 2)
    pydl.save(ours.state_dict(), tmp_path / "ours")
    theirs.load_state_dict(safetensors.load_file(tmp_path / "ours"))
    safetensors.save_file(theirs.state_dict(), tmp_path / "theirs")
    back.load_state_dict(pydl.load(tmp_path / "theirs"))
    assert_close(back(pydl.ones(5, 3))[0], theirs(torch.ones(5, 3))[0].detach().numpy())
    assert back.weight_hh_l1.equal(ours.weight_hh_l1)


def test_every_mixture_of_index_kinds(torch):
    kinds = [
        1,
        slice(None),
        slice(1, None),
        None,
        ...,
        np.array([2, 0]),
        np.array([[0], [1]]),
        np.array([True, False, True]),
    ]

    def results(lib, index):
        index = tuple(lib.from_numpy(item) if isinstance(item, np.ndarray) else item for item in index)
        x = lib.arange(81.0).view(3, 3, 3, 3).requires_grad_()
        chosen, written = x[index], x * 1
        written[index] = -lib.arange(float(chosen.numel())).view(chosen.shape)
        ((chosen * chosen).sum() + written.sum()).backward()
        return chosen.tolist(), written.tolist(), x.grad.tolist()

    for index in itertools.product(kinds, repeat=4):
        if sum(item is ... for item in index) < 2:
            assert results(pydl, index) == results(torch, index), index


def test_onnx_export_has_the_same_parameters(torch):
    ours, theirs = (inspect.signature(lib.onnx.export).parameters.values() for lib in (pydl, torch))
    assert [(each.name, each.kind) for each in ours] == [(each.name, each.kind) for each in theirs]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: pydl.nn.Linear(2, 2)(x),
        lambda x: pydl.nn.LSTM(2, 2)(x),
        lambda x: pydl.add(pydl.ones(2), x),
        lambda x: pydl.cat([x, x]),
        lambda x: pydl.nn.functional.relu(x),
        lambda x: pydl.optim.SGD([x], lr=1),
        lambda x: pydl.utils.data.default_collate([x]),
        lambda x: pydl.save({"weight": x}, io.BytesIO()),
        lambda x: pydl.utils.data.TensorDataset(x),
        lambda x: pydl.ones(2, 2, requires_grad=True).backward(x),
        lambda x: pydl.nn.Linear(2, 2, bias=False).load_state_dict({"weight": x}),
    ],
)
def test_a_pytorch_tensor_is_named_as_one(call):
    torch = importlib.import_module("torch")
    for theirs in (torch.ones(2, 2), torch.nn.Parameter(torch.ones(2, 2))):
        with pytest.raises(
            pydl.errors.DTypeError, match=r" a PyTorch tensor\. .* pydl.from_dlpack\(tensor.detach\(\)\)"
        ):
            call(theirs)
        assert pydl.from_dlpack(theirs.detach()).tolist() == theirs.tolist()
