"""Devices, and the seam between ops and the kernels of each."""
import os
from importlib import import_module
from threading import RLock

from pydl.errors import DeviceError

# A child forked while another thread imports a family would wait for that import for ever.
cdef object loading = RLock()
os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)


cdef class device:
    """Where a tensor's memory is: `device("cpu")`, `device("cuda:0")` or `device("cuda", 0)`."""

    cdef readonly str type
    cdef readonly object index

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


cdef class Backend:
    """One device's kernels. `backend.rnn` is the module `ext/<device type>/rnn.pyx`, imported on first use.

    `backend.xp` is the device's array module, for the ops that are too rare to deserve a kernel.
    """

    def __init__(self, name, array_module):
        self.device = device(name)
        self.is_host = self.device.type == "cpu"  # Elsewhere, reading an array's values waits for the device.
        self.xp = import_module(array_module)
        pointwise, memory = self.pointwise, self.memory
        self.unary, self.binary, self.update = pointwise.unary, pointwise.binary, pointwise.update
        self.concatenate, self.split, self.is_exclusive = memory.concatenate, memory.split, memory.is_exclusive
        try:
            self.matmul, self.column_sums = self.gemm.matmul, self.gemm.column_sums
        except DeviceError:  # Its library is missing, which matters only to those who multiply matrices.
            self.matmul = self.column_sums = lambda *_: self.gemm

    def __getattr__(self, family):
        if family.startswith("_"):
            raise AttributeError(family)
        with loading:
            kernels = import_module(f"pydl._core.{self.device.type}.{family}")
        setattr(self, family, kernels)
        return kernels


CPU = Backend("cpu", "numpy")

cdef list started = [CPU]


cdef object gpu():
    with loading:
        if len(started) == 1:
            import_module("pydl._core.cuda.driver").require_gpu()
            started.append(Backend("cuda:0", "cupy"))
    return started[1]


def started_backends():
    """The CPU's, and the GPU's once something has asked for it."""
    return list(started)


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
