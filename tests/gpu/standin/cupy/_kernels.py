"""RawModule, which builds its source with the host's C++ compiler and runs it in emulator.h."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from cupy._array import imitates, ndarray, reachable
from cupy._device import KernelFault, check_guards, gpu

HEADER = Path(__file__).with_name("emulator.h")
CACHE = Path(os.environ.get("PYDL_EMULATOR_CACHE") or Path(tempfile.gettempdir()) / f"pydl-emulator-{os.getuid()}")
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-strict-aliasing"]

running = threading.Lock()  # The emulator's state is global.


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


def as_passed(value):
    """The type and the bytes that CuPy would hand to a kernel."""
    if value is None:
        return "*", np.zeros(1, np.uint64)
    if type(value) is ndarray:
        return f"*{value.dtype.str[1:]}", np.array([value.data.ptr], np.uint64)
    value = np.array(value)  # Python's numbers go as int64 and float64.
    if value.size != 1:
        raise TypeError("Only NumPy arrays of one item can be passed to a kernel.")
    return value.dtype.str[1:], value


class RawKernel:
    def __init__(self, library, number, name):
        self.name, self.launch, description = name, library[f"launch_{number}"], ctypes.create_string_buffer(1024)
        self.launch.restype = ctypes.c_char_p
        library[f"describe_{number}"](description)
        self.types = description.value.decode().split()

    @imitates("RawKernel.__call__")
    def __call__(self, grid, block, args):
        (blocks,), (threads,), passed = grid, block, [as_passed(value) for value in args]
        found = [kind for kind, _ in passed]
        if len(found) != len(self.types) or not all(map(str.startswith, self.types, found)):
            raise KernelFault(f"{self.name} takes {self.types}, but was given {found}")
        pointers = (ctypes.c_void_p * len(passed))(*[value.__array_interface__["data"][0] for _, value in passed])
        with running:
            failure = self.launch(pointers, max(blocks, 1), max(threads, 1))
            touched = list(reachable.values())
            reachable.clear()
        gpu.is_busy = True
        if failure:
            raise KernelFault(f"{self.name}: {failure.decode()}")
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
