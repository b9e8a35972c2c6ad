import onnx
import pytest

import pydl

pytestmark = pytest.mark.onnx


def test_a_dim_names_a_free_axis(tmp_path):
    free = ({0: pydl.export.Dim("batch", min=2)},)
    pydl.onnx.export(pydl.nn.Linear(3, 2), (pydl.ones(4, 3),), tmp_path / "model.onnx", dynamic_shapes=free)
    assert onnx.load(tmp_path / "model.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
