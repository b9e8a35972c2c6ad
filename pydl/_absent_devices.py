"""`mps` and `xpu`: Apple's and Intel's GPUs, which pydl cannot use. Scripts ask before they choose one."""

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    """Always False."""
    return False


def device_count() -> int:
    """Always 0."""
    return 0


def manual_seed(seed: int) -> None:
    """Does nothing: all devices draw from the one generator that `pydl.manual_seed` seeds."""


manual_seed_all = manual_seed
