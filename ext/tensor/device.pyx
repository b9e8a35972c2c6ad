# cython: embedsignature=True, embedsignature.format=clinic
"""Devices, and the backend of each."""
cimport cython

from importlib import import_module

from pydl._core.dispatch.backend import Backend, loading
from pydl.errors import DeviceError


@cython.binding(False)
cdef class device:
    """Where a tensor's memory is: `device("cpu")`, `device("cuda:0")` or `device("cuda", 0)`."""

    cdef readonly str type
    """Either "cpu" or "cuda"."""
    cdef readonly object index
    """The device's number, or None if it was named without one."""

    def __cinit__(self, type, index=None):
        name, colon, number = (f"cuda:{type}" if isinstance(type, int) else str(type)).partition(":")
        if name not in ("cpu", "cuda") or (colon and not number.isdecimal()) or (colon and index is not None):
            raise DeviceError(f"{type!r} is not a device. Write 'cpu', 'cuda' or 'cuda:0'.")
        self.type, self.index = name, int(number) if colon else index

    def __eq__(self, other):
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self):
        return hash(str(self))

    def __str__(self):
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self):
        return f"device(type={self.type!r})" if self.index is None else f"device({self.type!r}, index={self.index})"

    def __reduce__(self):
        return device, (str(self),)


CPU = Backend(device("cpu"), "numpy")

cdef list started = [CPU]


cdef object gpu():
    with loading:
        if len(started) == 1:
            import_module("pydl._core.cuda.driver").require_gpu()
            started.append(Backend(device("cuda:0"), "pydl._core.cuda._runtime.array_module"))
    return started[1]


def started_backends():
    """The CPU's, and the GPU's once something has asked for it."""
    return list(started)


def is_out_of_memory(error):
    """Whether `error` says so, in any library's way."""
    return isinstance(error, MemoryError) or any([gpu.driver.is_out_of_memory(error) for gpu in started[1:]])


def available_devices():
    try:
        return [CPU.device, gpu().device]
    except DeviceError:
        return [CPU.device]


def backend_for(requested, default=CPU):
    """The backend of a device or a device's name; `default` for None."""
    if requested is None:
        return default
    cdef device wanted = requested if type(requested) is device else device(requested)
    if wanted.type == "cpu":
        return CPU
    backend = gpu()
    if wanted.index:
        raise DeviceError(
            f"The device {str(wanted)!r} is not available: a process uses one GPU, 'cuda:0'. "
            "Choose it with CUDA_VISIBLE_DEVICES."
        )
    return backend
