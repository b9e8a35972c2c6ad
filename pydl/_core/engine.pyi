from pydl._core.tensor import Tensor

def run_backward(
    outputs: tuple[Tensor, ...], gradients: tuple[Tensor | None, ...], retain_graph: bool | None, create_graph: bool
) -> None: ...
