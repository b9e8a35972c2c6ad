"""What the layers' constructors share."""

import math
from typing import TypeAlias

from pydl._core.tensor.device import device
from pydl._core.tensor.dtypes import dtype
from pydl._ops.arguments import checked_integer, checked_number, require
from pydl.errors import DTypeError

DeviceArgument: TypeAlias = device | str | None
DTypeArgument: TypeAlias = dtype | None
_MAX_LAYERS = 2**16


def checked_size(layer: object, name: str, value: int, minimum: int = 0) -> int:
    if isinstance(value, bool):
        raise DTypeError(f"{type(layer).__name__}: `{name}` must be an integer, not {value!r}.")
    value = checked_integer(type(layer).__name__, name, value)
    require(layer, value >= minimum, name, value, f"at least {minimum}")
    return value


def checked_depth(layer: object, num_layers: int, minimum: int) -> int:
    """Each layer is built in turn, so a wild count would fill the memory slowly rather than fail."""
    depth = checked_size(layer, "num_layers", num_layers, minimum)
    require(layer, depth <= _MAX_LAYERS, "num_layers", depth, f"at most {_MAX_LAYERS}")
    return depth


def checked_probability(layer: object, name: str, value: float) -> float:
    value = checked_number(type(layer).__name__, name, value)
    require(layer, 0 <= value <= 1, name, value, "between 0 and 1")
    return float(value)


def checked_non_negative(layer: object, name: str, value: float, may_be_zero: bool = True) -> float:
    value = checked_number(type(layer).__name__, name, value)
    needed = "finite and not negative" if may_be_zero else "finite and positive"
    require(layer, 0 <= value < math.inf and (may_be_zero or value > 0), name, value, needed)
    return float(value)


def checked_window_size(layer: object, window_size: int, out_features: int) -> int:
    size = checked_size(layer, "window_size", window_size, 1)
    require(layer, size <= out_features, "window_size", size, f"at most `out_features`, {out_features}")
    return size
