"""The imitated GPU: its memory, with poison in and around each allocation, and counts of its work and waits."""

from collections import Counter

import numpy as np

GUARD_BYTES = 256
# Signalling NaNs, which even adding to them changes. Integers get values that are far out of any range.
POISON = {"f4": 0x7FA5A5A5, "f8": 0x7FF5A5A5A5A5A5A5, "b1": 1}
PROPERTIES = {
    "name": b"Emulated GPU", "major": 9, "minor": 0, "cooperativeLaunch": 1, "multiProcessorCount": 132,
    "sharedMemPerBlockOptin": 227 << 10,
}  # fmt: skip


class OutOfMemoryError(MemoryError):
    pass


class StatusError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class CUDADriverError(StatusError):
    pass


class CUBLASError(StatusError):
    pass


class KernelFault(AssertionError):
    """What a GPU would answer with a crash, a hang or silently wrong numbers."""


class Gpu:
    """Its properties are an H100's."""

    def __init__(self):
        self.used, self.waits, self.is_busy, self.allocator = 0, 0, False, self.check_room
        self.submissions = Counter()  # Of each call that gives the GPU work, by name.
        self.math_mode = 0  # Of cuBLAS.
        self.pinned = set()  # The sizes of the blocks that uploads have left in CuPy's pool of pinned memory.
        self.reset()

    def reset(self):
        """What a test may change."""
        self.capacity, self.current = 1 << 32, 0
        self.is_backwards = False  # Whether blocks, and CuPy's own threads, go from the last to the first.
        self.runs_kernels = True  # Otherwise launches are only checked and counted.
        self.driver_failures = 0  # How many of the next calls that need memory outside the pool find none.

    def check_room(self, size):
        if self.used + size > self.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes (allocated so far: {self.used:,} bytes).")

    def take_from_driver(self, error):
        if self.driver_failures:
            self.driver_failures -= 1
            raise error

    def submit(self, name):
        self.submissions[name] += 1
        self.is_busy = True

    def wait(self):
        """Reading from a GPU that has had nothing to do since the last read costs no wait."""
        self.waits += self.is_busy
        self.is_busy = False


gpu = Gpu()


class Allocation:
    size = 0

    def __init__(self, count, dtype):
        size, margin = count * dtype.itemsize, GUARD_BYTES // dtype.itemsize
        gpu.allocator(size)
        poison = POISON.get(dtype.str[1:], 0x5A5A5A5A5A5A5A5A >> (64 - 8 * dtype.itemsize))
        self.words = np.full(count + 2 * margin, poison, f"u{dtype.itemsize}")
        self.values, self.guard = self.words[margin:-margin].view(dtype), self.words[:margin].tobytes()
        self.size = size
        gpu.used += size

    def __del__(self, gpu=gpu):
        gpu.used -= self.size


def check_guards(words, guard):
    margin = GUARD_BYTES // words.itemsize
    if not words[:margin].tobytes() == guard == words[-margin:].tobytes():
        raise KernelFault("a kernel wrote outside an array")
