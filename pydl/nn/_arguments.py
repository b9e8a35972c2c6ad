"""What the layers' constructors share."""

import operator
from typing import TypeAlias

from pydl._core.device import device
from pydl._core.dtypes import dtype
from pydl.errors import ArgumentError, DTypeError

DeviceArgument: TypeAlias = device | str | None
DTypeArgument: TypeAlias = dtype | None


def checked_size(layer: object, name: str, value: int, minimum: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise DTypeError(f"{type(layer).__name__}: `{name}` must be an integer, not {value!r}.")
    if value < minimum:
        raise ArgumentError(f"{type(layer).__name__}: `{name}` must be at least {minimum}, not {value}.")
    return operator.index(value)


def checked_probability(layer: object, name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ArgumentError(f"{type(layer).__name__}: `{name}` must be between 0 and 1, not {value}.")
    return float(value)
