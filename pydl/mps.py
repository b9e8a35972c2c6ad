"""Apple's GPUs, which pydl cannot use."""

from pydl._absent_devices import device_count, is_available, manual_seed, manual_seed_all

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all"]
