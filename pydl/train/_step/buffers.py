"""The model's buffers as they were before a step, so that a refused step leaves no trace in them."""

import math
from typing import Any

from pydl._core.autograd.history import data_view_count
from pydl._core.ops.optim import sums_of_squares
from pydl._core.tensor.layouts import Sparse
from pydl._core.tensor.tensor import Tensor
from pydl.nn import Module

SMALL = 1 << 14  # A tensor up to this size is taken to change at every step, so no write to it can be missed.


def mark_of(tensor: Tensor) -> tuple[int, int, int]:
    """It changes with any write but one through `.data` or NumPy, as long as the tensor is kept alive."""
    return id(tensor), tensor._version, tensor.data_ptr()


class _Kept:
    """A large buffer is copied again only if it may have changed, so a constant table costs nothing at each step."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.copy = tensor, tensor.detach().clone()
        self.is_volatile = tensor.numel() <= SMALL and not tensor.is_cuda
        self.mark = mark_of(tensor), data_view_count()

    def holds(self, tensor: Tensor | None) -> bool:
        return tensor is self.tensor and tensor.shape == self.copy.shape and tensor.dtype is self.copy.dtype

    def may_differ(self) -> bool:
        return self.is_volatile or self.mark != (mark_of(self.tensor), data_view_count())


class Buffers:
    def __init__(self, *owners: object) -> None:
        self.tables = [module._buffers for each in owners if isinstance(each, Module) for module in each.modules()]
        self._kept: dict[tuple[int, str], _Kept] = {}
        self._steps = 0

    def _present(self) -> list[tuple[Any, str, Tensor | None, _Kept | None]]:
        """The dense ones. A sparse one is taken to be a constant."""
        return [
            (table, name, each, self._kept.get((id(table), name)))
            for table in self.tables
            if table
            for name, each in table.items()
            if not isinstance(each, Sparse)
        ]

    def note(self) -> None:
        self._steps += 1
        for table, name, tensor, kept in self._present():
            if tensor is None:
                self._kept.pop((id(table), name), None)
            elif kept is None or not kept.holds(tensor):
                self._kept[id(table), name] = _Kept(tensor)
            else:
                # Now and then, look for NumPy's writes.
                if not (self._steps & (self._steps - 1) or tensor.is_cuda or kept.may_differ()):
                    kept.is_volatile = not tensor.equal(kept.copy)
                if kept.may_differ():
                    kept.copy.copy_(tensor.detach())
                    kept.mark = mark_of(tensor), data_view_count()

    def spoilt(self) -> str | None:
        """The name of one in which a finite value has become NaN or infinite since `note`."""
        changed = [
            (name, tensor, kept)
            for _, name, tensor, kept in self._present()
            if tensor is not None
            and tensor.is_floating_point()
            and (kept is None or not kept.holds(tensor) or kept.may_differ())
        ]
        for (name, tensor, kept), squares in zip(changed, sums_of_squares([each[1] for each in changed]), strict=True):
            if not math.isfinite(squares):
                is_alike = kept is not None and kept.copy.shape == tensor.shape
                if (kept.copy.isfinite() & ~tensor.isfinite() if kept and is_alike else tensor.isnan()).any():
                    return name
        return None

    def undo(self) -> None:
        for table, name, _, kept in self._present():
            if kept is None or not kept.holds(kept.tensor):
                table[name] = kept and kept.copy.clone()
            else:
                table[name] = kept.tensor
                if not kept.tensor.equal(kept.copy):  # A constant may be read-only.
                    kept.tensor.detach().copy_(kept.copy)
