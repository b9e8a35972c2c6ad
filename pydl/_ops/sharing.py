"""Tensors whose memory several processes can write to."""

from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.tensor import Tensor, attach

_Tensor = TypeVar("_Tensor", bound=Tensor)


class _Block:
    """The owner of shared arrays. Pickling its arena passes the descriptor of an unlinked file."""

    def __init__(self, arena: Any) -> None:
        self.arena = arena
        self.__array_interface__ = np.frombuffer(arena.buffer, np.uint8).__array_interface__


def _block_of(tensor: Tensor) -> _Block | None:
    owner: Any = tensor.numpy(force=True) if tensor.is_cpu else None
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _Block) else None


def _over(arena: Any, kind: type[Tensor], shape: Any, dtype: Any, offset: int = 0, strides: Any = None) -> Tensor:
    for each in {Tensor, kind}:
        import_module("multiprocessing.reduction").register(each, _reduce)
    return from_numpy(np.ndarray(shape, dtype, np.asarray(_Block(arena)), offset, strides))


def _rebuild(arena: Any, kind: type[Tensor], layout: tuple[Any, ...], requires_grad: bool) -> Tensor:
    leaf = Tensor.__new__(kind)
    leaf.data = _over(arena, kind, *layout)
    return leaf.requires_grad_(requires_grad)


def _reduce(tensor: Tensor) -> Any:
    """For multiprocessing's pickler alone. Any other pickle holds a shared tensor's values."""
    if (block := _block_of(tensor)) is None or not tensor.numel():
        return tensor.__reduce__()
    array = tensor.numpy(force=True)
    layout = array.shape, array.dtype, tensor.data_ptr() - block.__array_interface__["data"][0], array.strides
    return (
        _rebuild,
        (block.arena, type(tensor), layout, tensor.requires_grad),
        getattr(tensor, "__dict__", None) or None,
    )


def is_shared(self: Tensor) -> bool:
    """Whether this tensor, or the one that it is a view of, has been through `share_memory_`."""
    return _block_of(self) is not None


def share_memory_(self: _Tensor) -> _Tensor:
    """Move the values to memory that is shared with forked children, and with processes that are sent this tensor.

    Views that were taken earlier keep the old memory. A tensor on a GPU stays as it is.
    """
    if self.is_cpu and not is_shared(self):
        values = self.numpy(force=True)
        arena = import_module("multiprocessing.heap").Arena(max(values.nbytes, 1))
        self.data = _over(arena, type(self), values.shape, values.dtype).copy_(self.detach())
    return self


attach("is_shared", is_shared)
attach("share_memory_", share_memory_)
attach("_grad", vars(Tensor)["grad"])  # How a worker hands its gradients to a shared model.
