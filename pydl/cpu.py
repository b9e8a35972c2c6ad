"""The questions of `pydl.cuda`, about the processor, for scripts that treat all devices alike."""

from pydl._ops.arguments import DeviceLike
from pydl.amp._by_device import amp_module

__all__ = ["amp", "device_count", "is_available", "synchronize"]

amp = amp_module("cpu")


def is_available() -> bool:
    """Always True."""
    return True


def device_count() -> int:
    """Always 1, however many cores there are."""
    return 1


def synchronize(device: DeviceLike = None) -> None:
    """Returns at once: an op on the CPU has finished when it returns."""
