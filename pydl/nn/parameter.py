"""Tensors that a Module registers when they are assigned to it."""

from pydl._core.tensor.tensor import Tensor

__all__ = ["Buffer", "Parameter"]


class Parameter(Tensor):
    """A tensor that a Module lists among its `parameters()`. It shares the memory of `data`."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is not None:
            self.data = data
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a Module lists among its `buffers()`, and in its `state_dict` if `persistent`."""

    persistent = True

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        if data is not None:
            self.data = data
            self.requires_grad = data.requires_grad
        self.persistent = persistent
