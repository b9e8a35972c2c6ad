"""What the layers' constructors share."""

import math
import operator
from typing import TypeAlias

from pydl._core.tensor.device import device
from pydl._core.tensor.dtypes import dtype
from pydl._ops.arguments import checked_integer, checked_number
from pydl.errors import ArgumentError, DTypeError

DeviceArgument: TypeAlias = device | str | None
DTypeArgument: TypeAlias = dtype | None
_MAX_LAYERS = 2**16


def checked_size(layer: object, name: str, value: int, minimum: int = 0) -> int:
    if isinstance(value, bool):
        raise DTypeError(f"{type(layer).__name__}: `{name}` must be an integer, not {value!r}.")
    value = checked_integer(type(layer).__name__, name, value)
    if value < minimum:
        raise ArgumentError(f"{type(layer).__name__}: `{name}` must be at least {minimum}, not {value}.")
    return value


def checked_depth(layer: object, num_layers: int, minimum: int) -> int:
    """Each layer is built in turn, so a wild count would fill the memory slowly rather than fail."""
    if checked_size(layer, "num_layers", num_layers, minimum) > _MAX_LAYERS:
        raise ArgumentError(f"{type(layer).__name__}: `num_layers` must be at most {_MAX_LAYERS}, not {num_layers}.")
    return operator.index(num_layers)


def checked_probability(layer: object, name: str, value: float) -> float:
    value = checked_number(type(layer).__name__, name, value)
    if not 0 <= value <= 1:
        raise ArgumentError(f"{type(layer).__name__}: `{name}` must be between 0 and 1, not {value}.")
    return float(value)


def checked_non_negative(layer: object, name: str, value: float, may_be_zero: bool = True) -> float:
    value = checked_number(type(layer).__name__, name, value)
    if not (0 <= value < math.inf and (may_be_zero or value > 0)):
        needed = "not negative" if may_be_zero else "positive"
        raise ArgumentError(f"{type(layer).__name__}: `{name}` must be finite and {needed}, not {value}.")
    return float(value)


def checked_choice(layer: object, name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        needed = " or ".join(map(repr, choices))
        raise ArgumentError(f"{type(layer).__name__}: `{name}` must be {needed}, not {value!r}.")
    return value


def checked_window_size(layer: object, window_size: int, out_features: int) -> int:
    if checked_size(layer, "window_size", window_size, 1) > out_features:
        raise ArgumentError(
            f"{type(layer).__name__}: `window_size` must be at most `out_features`, {out_features}, not {window_size}."
        )
    return operator.index(window_size)
