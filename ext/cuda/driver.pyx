"""Finding CuPy, a driver and a GPU, or saying which of them is missing; and what that GPU can do."""
from collections import namedtuple
from functools import cache
from importlib import import_module

from pydl.errors import DeviceError

INSTALL = (
    "Install pydl with its `cuda12` or `cuda13` extra, whichever CUDA version nvidia-smi shows: "
    "in pydl's source folder, pip install '.[cuda13]'."
)
INSUFFICIENT_DRIVER, NO_DEVICE = 35, 100  # Values of cudaError_t.
OLDEST_CAPABILITY = (7, 5)
# The statuses by which CuPy's errors mean "no memory". cuBLAS says "not initialised" if it has none for its handle.
NO_MEMORY = {"CUDADriverError": (2,), "CUDARuntimeError": (2,), "CUBLASError": (1, 3), "CUSOLVERError": (2,)}
STATIC_SHARED_BYTES = 1024  # Left for the reductions of a kernel that also has dynamic shared memory.

Limits = namedtuple("Limits", "multiprocessors largest_team shared_bytes")


def require_gpu():
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        raise DeviceError(f"The device 'cuda' needs CuPy, which {problem}. {INSTALL}") from None
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        status, count = getattr(error, "status", None), 0
        if status == INSUFFICIENT_DRIVER:
            raise DeviceError(
                "The device 'cuda' needs an NVIDIA driver, and there is none, or it is older than CuPy's CUDA version. "
                "Install or update the driver until nvidia-smi shows that version."
            ) from None
        if status != NO_DEVICE:
            raise DeviceError(f"The device 'cuda' could not be started: {error}") from None
    if count == 0:
        raise DeviceError(
            "The device 'cuda' needs a GPU, and the NVIDIA driver sees none. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    found = properties()
    if (found["major"], found["minor"]) < OLDEST_CAPABILITY:
        raise DeviceError(
            "The device 'cuda' needs a GPU of compute capability {}.{} or later, but the {} has {}.{}. "
            "Choose another with CUDA_VISIBLE_DEVICES.".format(
                *OLDEST_CAPABILITY, gpu_name(), found["major"], found["minor"]
            )
        )


cdef dict properties():
    return import_module("cupy").cuda.runtime.getDeviceProperties(0)


def gpu_name():
    return properties()["name"].decode()


@cache
def limits():
    found = properties()
    count, shared_bytes = found["multiProcessorCount"], found["sharedMemPerBlockOptin"]
    return Limits(count, count if found["cooperativeLaunch"] else 1, shared_bytes - STATIC_SHARED_BYTES)


def is_out_of_memory(error):
    """Loading a kernel and starting a library take memory from the driver, and fail with errors of their own."""
    return getattr(error, "status", None) in NO_MEMORY.get(type(error).__name__, ())
