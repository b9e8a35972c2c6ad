"""What is traced in place of functions that look at sizes or values. Here, ops take traced tensors, as in a model."""

from pydl.onnx._substitutes import losses, ops, sequences  # noqa: F401
