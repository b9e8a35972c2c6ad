"""Each argument of `export` does what it says, or raises."""

import io
import os
import sys

import numpy as np
import onnx
import pytest

import pydl
from pydl import nn
from pydl.errors import ArgumentError, DTypeError, FileAccessError, MissingExtraError, ShapeError, UnsupportedError
from pydl.onnx import TrainingMode, _dispatch, _program, export
from support.graphs import Wrapped, assert_exports, assert_same, results_of, session_for
from support.processes import run_python

pytestmark = pytest.mark.onnx

X = pydl.arange(40.0).view(2, 20) / 40


def described(values):
    return {
        each.name: [size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim] for each in values
    }


class Scaled(nn.Module):
    def forward(self, x, pair, factor=1, *, shift=None):
        return x * factor + pair[0] * pair[1]["a"], None, shift + 1


def test_names_and_axes():
    args, kwargs = (X, (X, {"a": X[0]}), 3), {"shift": X[:, 0]}
    shapes = {"x": {0: "n"}, "pair": ({0: "n"}, None), "shift": ["m"]}
    program = export(Scaled(), args, kwargs=kwargs, dynamic_shapes=shapes)
    graph, y = program.model_proto.graph, pydl.randn(5, 20)
    assert described(graph.input) == {"x": ["n", 20], "pair_0": ["n", 20], "pair_1_a": [20], "shift": ["m"]}
    assert described(graph.output) == {"output_0": ["n", 20], "output_1": ["m"]}
    np.testing.assert_allclose(results_of(session_for(program), y, y, y[0], y[0])[0], y * 3 + y * y[0], atol=1e-5)
    with pytest.raises(Exception, match="requires axis 0 of pair_0 == n"):
        results_of(session_for(program), y[:1], y, y[0], y[0])

    axes = {"weight": [0], "bias": {0: "rows"}}  # The names of the parameters give way.
    program = export(layer := nn.Linear(20, 3), X, input_names=["weight"], output_names=["bias"], dynamic_axes=axes)
    assert described(program.model_proto.graph.output) == {"bias": ["rows", 3]}
    assert_same(session_for(program), layer, y)


@pytest.mark.parametrize("opset", [14, 17, 18, 23])
def test_opset_version(opset):
    model = Wrapped(lambda rnn, norm, x: norm(rnn(x)[0]).amax(1), nn.GRU(20, 4), nn.LayerNorm(4))
    assert_exports(model, [{0: "steps"}], (X,), (pydl.randn(5, 20),), opset_version=opset)
    assert [each.version for each in export(model, X, opset_version=opset).model_proto.opset_import] == [opset]


def test_weights_as_inputs():
    model = Wrapped(lambda layer, x: x @ layer.weight.t() * layer.bias.sum(), nn.Linear(20, 3))
    weights = {"layers.0.weight": np.ones((3, 20), np.float32), "layers.0.bias": np.full(3, 2, np.float32)}
    for options, stored in (({"export_params": False}, set()), ({"keep_initializers_as_inputs": True}, set(weights))):
        program = export(model, X, verify=True, **options)
        assert {each.name for each in program.model_proto.graph.initializer} & set(weights) == stored
        (found,) = session_for(program).run(None, {"input_0": X.numpy(), **weights})
        np.testing.assert_allclose(found, (X.sum(1, True) * 6).expand(2, 3), rtol=1e-5)


def test_a_program_keeps_the_weights_that_it_was_made_with():
    layer = nn.Linear(20, 30)
    program, wanted = export(layer, X), layer(X).detach()
    nn.init.zeros_(layer.weight)
    np.testing.assert_allclose(results_of(session_for(program), X)[0], wanted, atol=1e-5)


def test_training():
    class Moody(nn.Module):
        def forward(self, x):
            return x + self.training

    for mode, wanted in ((TrainingMode.EVAL, [0, 0]), (TrainingMode.PRESERVE, [0, 1]), (TrainingMode.TRAINING, [1, 1])):
        programs = [export(Moody().train(bool(given)), pydl.zeros(()), training=mode) for given in range(2)]
        assert [results_of(session_for(each), pydl.zeros(()))[0] for each in programs] == wanted


def test_verbose(capsys):
    export(nn.Linear(20, 3), X)
    assert not capsys.readouterr().out
    export(nn.Linear(20, 3), X, verbose=True)
    assert "Gemm" in capsys.readouterr().out


def test_verify_notices_a_difference(monkeypatch):
    monkeypatch.setitem(_dispatch.RULES, "tanh", _dispatch.RULES["sin"])
    with pytest.raises(UnsupportedError, match="disagree about the output `output`"):
        export(Wrapped(pydl.tanh), X, verify=True)


def test_files(tmp_path, monkeypatch):
    layer, path, stream = nn.Linear(20, 30), tmp_path / "model.onnx", io.BytesIO()
    export(layer, X, stream)
    export(layer, X, path)
    assert os.listdir(tmp_path) == ["model.onnx"]
    assert path.read_bytes() == stream.getvalue()

    program = export(layer, X)
    onnx.helper.set_model_props(program.model_proto, {"author": "me"})
    program.save(str(path), external_data=True)
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < layer.weight.nbytes <= (tmp_path / "model.onnx.data").stat().st_size
    assert session_for(path).get_modelmeta().custom_metadata_map == {"author": "me"}
    assert_same(session_for(path), layer, X)

    monkeypatch.setattr(_program, "LARGEST_FILE", 2000)
    with pytest.raises(ArgumentError, match="2 GiB"):
        export(layer, X, tmp_path / "large.onnx", external_data=False)
    export(layer, X, tmp_path / "large.onnx")
    assert (tmp_path / "large.onnx.data").exists()
    assert_same(session_for(tmp_path / "large.onnx"), layer, X)


@pytest.mark.parametrize("external_data", [False, True])
def test_a_failed_write_keeps_the_old_model(tmp_path, monkeypatch, external_data):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    export(nn.Linear(20, 30), X, tmp_path / "model.onnx", external_data=external_data)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(FileAccessError, match=r"model\.onnx: cannot write it: No space"):
        export(nn.Linear(20, 30), X, tmp_path / "model.onnx", external_data=external_data)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": pydl.tanh}, DTypeError, "`model` must be a Module"),
        ({"args": (X.numpy(),)}, DTypeError, "not ndarray"),
        ({"args": (X.t(),)}, ShapeError, "linear"),
        ({"f": 3}, ArgumentError, "a path or a binary file"),
        ({"f": io.BytesIO(), "external_data": True}, ArgumentError, "a path, for `external_data`"),
        ({"opset_version": 11}, ArgumentError, "from 14 to"),
        ({"input_names": "x"}, DTypeError, "a list of names"),
        ({"input_names": ["a", "b"]}, ArgumentError, "2 names, for 1"),
        ({"input_names": ["a"], "output_names": ["a"]}, ArgumentError, "a name of its own"),
        ({"dynamic_axes": {"x": [0]}}, ArgumentError, "'x', which is not one of"),
        ({"dynamic_axes": {"input": [2]}}, ArgumentError, "axis 2"),
        ({"dynamic_axes": {"output": [0]}}, ArgumentError, "axis 0 of `output` is always 2"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, ArgumentError, "equally long"),
        ({"dynamic_axes": {"input": [0]}, "dynamic_shapes": [None]}, ArgumentError, "either"),
        ({"dynamic_shapes": {"x": {0: "n"}}}, ArgumentError, "must match the arguments"),
        ({"dynamic_shapes": [{0: 1.5}]}, DTypeError, "a name"),
        ({"training": True}, DTypeError, "TrainingMode"),
        ({"report": True}, UnsupportedError, "`report`"),
        ({"custom_opsets": {"mine": 1}}, UnsupportedError, "`custom_opsets`"),
    ],
)
def test_bad_argument(options, error, message):
    with pytest.raises(error, match=message):
        export(**{"model": nn.Linear(20, 3), "args": (X,), **options})


def test_onnx_is_needed_only_to_export(monkeypatch):
    code = "import sys, pydl; print('pydl.onnx' in sys.modules); pydl.onnx.export; print('onnx' in sys.modules)"
    assert run_python("-c", code).stdout.split() == ["False", "False"]
    monkeypatch.setitem(sys.modules, "onnx.helper", None)
    with pytest.raises(MissingExtraError, match="`onnx` extra"):
        export(nn.Linear(20, 3), X)
