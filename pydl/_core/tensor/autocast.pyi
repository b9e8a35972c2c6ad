from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

DEVICE_BITS: dict[str, int]

def autocast_devices() -> int: ...
def swap_autocast_devices(devices: int) -> int: ...
def unrounded(function: _Function) -> _Function: ...
