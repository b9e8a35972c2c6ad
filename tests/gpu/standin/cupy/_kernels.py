"""RawModule, which builds its source with the host's C++ compiler and runs it in emulator.h."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace
from weakref import WeakValueDictionary

from cupy._array import imitates, reachable
from cupy._device import KernelFault, check_guards, gpu

HEADER = Path(__file__).with_name("emulator.h")
CACHE = Path(os.environ.get("PYDL_EMULATOR_CACHE") or Path(tempfile.gettempdir()) / f"pydl-emulator-{os.getuid()}")
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-strict-aliasing"]

running = threading.Lock()  # The emulator's state is global.
loaded = WeakValueDictionary()  # The kernels, by handle.
thread = threading.local()


def built(code, names):
    exports = "".join(f"EXPORT_KERNEL({number}, {name})\n" for number, name in enumerate(names))
    text = f"{HEADER.read_text()}\n#line 1\n{code}\n{exports}"
    library = CACHE / f"{hashlib.sha256((text + str(FLAGS)).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        command = [os.environ.get("CXX", "g++"), *FLAGS, "-x", "c++", "-", "-o", partial]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            raise KernelFault(done.stderr)
        partial.replace(library)
    return ctypes.CDLL(library)


class RawKernel:
    """`types` has each parameter as the compiler sees it."""

    def __init__(self, library, number, name):
        self.name, self.launch, description = name, library[f"launch_{number}"], ctypes.create_string_buffer(1024)
        self.launch.restype = ctypes.c_char_p
        library[f"describe_{number}"](description)
        self.types = description.value.decode().split()
        self.kernel = SimpleNamespace(ptr=id(self))
        loaded[id(self)] = self


@imitates("cuda.runtime.free")
def free(ptr):
    thread.has_context = True


@imitates("cuda.driver.launchKernel")
def launch_kernel(
    f, grid_dim_x, grid_dim_y, grid_dim_z, block_dim_x, block_dim_y, block_dim_z, shared_mem_bytes, stream,
    kernel_params, extra,
):  # fmt: skip
    if not hasattr(thread, "has_context"):
        raise KernelFault("this thread has no context")
    if not grid_dim_x or {grid_dim_y, grid_dim_z, block_dim_y, block_dim_z} != {1} or shared_mem_bytes or extra:
        raise KernelFault("only a grid of one dimension, with no dynamic shared memory, is emulated")
    with running:
        failure = loaded[f].launch(ctypes.c_void_p(kernel_params), grid_dim_x, block_dim_x)
        touched = list(reachable.values())
        reachable.clear()
    gpu.is_busy = True
    if failure:
        raise KernelFault(f"{loaded[f].name}: {failure.decode()}")
    for words, guard in touched:
        check_guards(words, guard)


class RawModule:
    @imitates("RawModule")
    def __init__(self, code, *, options=(), name_expressions=()):
        self.names = list(name_expressions)
        self.library = built(code, self.names)

    @imitates("RawModule.get_function")
    def get_function(self, name):
        return RawKernel(self.library, self.names.index(name), name)
