from pydl._core.graph import Edge, Node
from pydl._core.tensor import Tensor

def gradient_edge(tensor: Tensor) -> tuple[Node | Tensor, Edge] | None: ...
