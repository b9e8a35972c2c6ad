"""The GPU, for scripts that do not care which kind it is."""

from pydl._core.tensor.device import device
from pydl.cuda import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> device | None:
    """The device "cuda" if a GPU can be used, and else None, whatever `check_available` is."""
    return device("cuda") if is_available() else None
