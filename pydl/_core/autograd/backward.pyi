from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor

def run_backward(
    outputs: tuple[Tensor, ...],
    gradients: tuple[Tensor | None, ...],
    retain_graph: bool | None,
    create_graph: bool,
    inputs: tuple[Tensor, ...] | None = None,
) -> None: ...
def run_grad(
    outputs: tuple[Tensor, ...],
    gradients: tuple[Tensor | None, ...],
    retain_graph: bool | None,
    create_graph: bool,
    inputs: tuple[Tensor, ...],
) -> list[Tensor | SparseRows | None]: ...
