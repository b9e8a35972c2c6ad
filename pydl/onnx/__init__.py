"""Writing a model as an ONNX graph, for runtimes that have no Python."""

from pydl.onnx._export import TrainingMode, export
from pydl.onnx._program import ONNXProgram

__all__ = ["ONNXProgram", "TrainingMode", "export"]
