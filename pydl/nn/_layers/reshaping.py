"""Layers that change only a tensor's shape or edges."""

from collections.abc import Sequence
from typing import ClassVar

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_tensor, require
from pydl.nn import functional as F
from pydl.nn._module.module import Module
from pydl.nn._module.settings import Settings


class Identity(Module):
    """Returns its input. The constructor ignores its arguments, so it can stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Settings):
    """Merge the dimensions from `start_dim` to `end_dim` into one: by default, (batch, ...) to (batch, features)."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return checked_tensor("Flatten", "input", input).flatten(self.start_dim, self.end_dim)


class Unflatten(Settings):
    """Split `dim` into the sizes `unflattened_size`, of which one may be -1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__(dim=dim, unflattened_size=unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return checked_tensor("Unflatten", "input", input).unflatten(self.dim, self.unflattened_size)


class _Pad(Settings):
    """`padding` is one amount for all edges, or one for each in the order of `functional.pad`."""

    _edges: ClassVar[int]
    _mode: ClassVar[str] = "constant"

    def __init__(self, padding: int | Sequence[int]) -> None:
        amounts = tuple(padding) if isinstance(padding, Sequence) else (padding,) * self._edges
        require(self, len(amounts) == self._edges, "padding", padding, f"1 or {self._edges} numbers")
        super().__init__(padding=amounts)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value if self._mode == "constant" else None)


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value
        self._setting_names += ("value",)


class ConstantPad1d(_ConstantPad):
    """Pad the last dimension with `value`, by one amount or by (left, right)."""

    _edges = 2


class ConstantPad2d(_ConstantPad):
    """Pad the last two dimensions with `value`, by one amount or by (left, right, top, bottom)."""

    _edges = 4


class ZeroPad1d(_Pad):
    """Pad the last dimension with zeros, by one amount or by (left, right)."""

    _edges, value = 2, 0.0


class ZeroPad2d(_Pad):
    """Pad the last two dimensions with zeros, by one amount or by (left, right, top, bottom)."""

    _edges, value = 4, 0.0


class ReflectionPad1d(_Pad):
    """Pad the last dimension with its mirror image, which does not repeat the edge: `abc` becomes `babcb`."""

    _edges, _mode = 2, "reflect"


class ReflectionPad2d(_Pad):
    """Pad the last two dimensions with their mirror image, by one amount or by (left, right, top, bottom)."""

    _edges, _mode = 4, "reflect"


class ReplicationPad1d(_Pad):
    """Pad the last dimension with copies of its edges: `abc` becomes `aabcc`."""

    _edges, _mode = 2, "replicate"


class ReplicationPad2d(_Pad):
    """Pad the last two dimensions with copies of their edges, by one amount or by (left, right, top, bottom)."""

    _edges, _mode = 4, "replicate"


class ConstantPad3d(_ConstantPad):
    """Pad the last three dimensions with `value`."""

    _edges = 6


class ZeroPad3d(_Pad):
    """Pad the last three dimensions with zeros."""

    _edges, value = 6, 0.0


class ReflectionPad3d(_Pad):
    """Pad the last three dimensions with their mirror image."""

    _edges, _mode = 6, "reflect"


class ReplicationPad3d(_Pad):
    """Pad the last three dimensions with copies of their edges."""

    _edges, _mode = 6, "replicate"


class CircularPad1d(_Pad):
    """Pad the last dimension with what lies at the other end."""

    _edges, _mode = 2, "circular"


class CircularPad2d(_Pad):
    """Pad the last two dimensions with what lies at the other end."""

    _edges, _mode = 4, "circular"


class CircularPad3d(_Pad):
    """Pad the last three dimensions with what lies at the other end."""

    _edges, _mode = 6, "circular"
