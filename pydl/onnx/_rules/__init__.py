"""The nodes for each op. `out` is always what the real op gave for the examples; see _dispatch.py."""

# fmt: off
from pydl.onnx._rules import (  # noqa: F401, I001
    creation, dense, elementwise, images, indexing, norm, recurrent, reductions, shapes, tree,
)
