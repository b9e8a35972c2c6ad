"""Each thread's permission to multiply in a narrower dtype, where the kernels and the engine can read it."""
import functools


cdef extern from *:
    "static _Thread_local int rounding_devices;"
    int rounding_devices

DEVICE_BITS = {"cpu": ROUNDS_ON_CPU, "cuda": ROUNDS_ON_CUDA}


cpdef int autocast_devices() noexcept:
    return rounding_devices


cpdef int swap_autocast_devices(int devices) noexcept:
    global rounding_devices
    previous, rounding_devices = rounding_devices, devices
    return previous


def unrounded(function):
    """A decorator for a composite whose result is only as good as its products, such as a solver."""

    @functools.wraps(function)
    def in_float32(*args, **kwargs):
        previous = swap_autocast_devices(0)
        try:
            return function(*args, **kwargs)
        finally:
            swap_autocast_devices(previous)

    return in_float32
