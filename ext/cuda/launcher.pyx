"""The one way to start a kernel.

CuPy compiles and loads it. Its arguments go to the driver from here, since a small op would otherwise spend longer on
converting them than on anything else. `T` is float or double, whichever the first array of `T` holds.
"""
cimport cython

from pydl._core.cuda.parameters cimport NUMBER, Parameter, Slot

import re
from pathlib import Path

import cupy
import numpy

import pydl._core


cdef extern from *:
    "static _Thread_local int has_context;"
    bint has_context


cdef enum:
    MAX_PARAMETERS = 32
    LANES = 32
    THREADS = 256
    MAX_BLOCKS = 1 << 16

WARP, BLOCK = LANES, THREADS
OPTIONS = ("--std=c++17",)

cdef object SINGLE = numpy.dtype("float32"), DOUBLE = numpy.dtype("float64")
cdef object KERNEL = re.compile(r"^(template <typename T>\s+)?__global__ void (\w+)\(([^)]*)\)", re.MULTILINE)
cdef object DEVICE_ARRAY = cupy.ndarray
cdef object launch_kernel = cupy.cuda.driver.launchKernel, current_stream = cupy.cuda.get_current_stream

cdef object PACKAGE = Path(pydl._core.__file__).parent
# Where setup.py installs the sources, and where they are in a checkout that was built in place.
FOLDERS = [PACKAGE / "_core/kernels", PACKAGE.parent / "ext/cuda/kernels", PACKAGE.parent / "ext/native"]


def source_of(str name):
    """A file's text, with the files that it includes in place."""
    path = next((folder / name for folder in FOLDERS if (folder / name).exists()), FOLDERS[0] / name)
    return re.sub(r'(?m)^#include "(.+)"$', lambda found: source_of(found[1]), path.read_text(encoding="utf-8"))


cdef inline Py_ssize_t threads_for(Py_ssize_t count) noexcept:
    return min(max(count + LANES - 1, LANES) // LANES * LANES, THREADS)


def per_element(Py_ssize_t count):
    """The (blocks, threads) for a kernel that loops with FOR_EACH."""
    cdef Py_ssize_t threads = threads_for(count)
    return min((count + threads - 1) // threads, <Py_ssize_t>MAX_BLOCKS), threads


def per_row(Py_ssize_t rows, Py_ssize_t width):
    """The same for FOR_EACH_ROW, in which a block shares out about `width` elements."""
    return min(rows, <Py_ssize_t>MAX_BLOCKS), threads_for(width)


@cython.final
cdef class Kernel:
    cdef object module
    cdef readonly str name
    cdef readonly bint is_template
    cdef readonly list parameters
    cdef dict functions  # By the dtype of T: CuPy's RawKernel, and the driver's handle for it.

    def __init__(self, module, name, is_template, declaration):
        self.module, self.name, self.is_template, self.functions = module, name, is_template, {}
        self.parameters = [Parameter(text) for text in declaration.split(",")]
        if len(self.parameters) > MAX_PARAMETERS:
            raise TypeError(f"The kernel {name} has more than {MAX_PARAMETERS} parameters.")

    def instance(self, real):
        return f"{self.name}<{'float' if real == SINGLE else 'double'}>" if self.is_template else self.name

    cdef int require_count(self, Py_ssize_t count) except -1:
        if count != len(self.parameters):
            raise TypeError(f"The kernel {self.name} takes {len(self.parameters)} arguments, not {count}.")
        return 0

    cdef object real_in(self, tuple last):
        """The dtype of T, from the `last` arguments."""
        cdef Py_ssize_t index, start = len(self.parameters) - len(last)
        cdef Parameter parameter
        if not self.is_template:
            return None
        for index in range(len(last)):
            parameter = self.parameters[start + index]
            if parameter.dtype is None and parameter.form != NUMBER and isinstance(last[index], DEVICE_ARRAY):
                found = last[index].dtype
                if found is SINGLE or found == SINGLE:
                    return SINGLE
                if found == DOUBLE:
                    return DOUBLE
                break
        raise TypeError(f"The kernel {self.name} needs device arrays of float32 or float64.")

    cdef int fill(self, Slot* slots, Py_ssize_t start, tuple arguments, object real) except -1:
        cdef Parameter parameter = None
        cdef Py_ssize_t index
        cdef tuple shape = ()
        try:
            for index in range(len(arguments)):
                parameter = self.parameters[start + index]
                shape = parameter.fill(&slots[start + index], arguments[index], real, shape)
        except TypeError as error:
            raise TypeError(f"The kernel {self.name}: `{parameter.name}` {error}.") from None
        return 0

    cdef int launch(self, tuple grid, object real, Slot* slots) except -1:
        global has_context
        cdef void* addresses[MAX_PARAMETERS]
        cdef Py_ssize_t index
        blocks, threads = grid
        if blocks == 0:
            return 0
        if not has_context:  # The runtime gives each thread the GPU's context at its first call. The driver does not.
            cupy.cuda.runtime.free(0)
            has_context = True
        cdef tuple loaded = self.functions.get(real)
        if loaded is None:
            function = self.module.compiled(real).get_function(self.instance(real))
            loaded = self.functions.setdefault(real, (function, function.kernel.ptr))
        for index in range(len(self.parameters)):
            addresses[index] = &slots[index]
        launch_kernel(loaded[1], blocks, 1, 1, threads, 1, 1, 0, current_stream().ptr, <size_t>&addresses[0], 0)
        return 0

    def __call__(self, tuple grid not None, *arguments):
        cdef Slot slots[MAX_PARAMETERS]
        self.require_count(len(arguments))
        real = self.real_in(arguments)
        self.fill(slots, 0, arguments, real)
        self.launch(grid, real, slots)

    def bound(self, *last):
        """For a loop in one thread: check the `last` arguments once. The result takes a grid and the others."""
        cdef BoundKernel bound = BoundKernel.__new__(BoundKernel)
        self.require_count(max(len(last), len(self.parameters)))
        bound.kernel, bound.last, bound.real = self, last, self.real_in(last)
        self.fill(bound.slots, len(self.parameters) - len(last), last, bound.real)
        return bound


@cython.final
@cython.internal
cdef class BoundKernel:
    cdef Kernel kernel
    cdef tuple last  # Keeps the arrays alive.
    cdef object real
    cdef Slot slots[MAX_PARAMETERS]

    def __call__(self, tuple grid not None, *first):
        self.kernel.require_count(len(first) + len(self.last))
        self.kernel.fill(self.slots, 0, first, self.real)
        self.kernel.launch(grid, self.real, self.slots)


class Module:
    """The kernels of a source file, as attributes: `module.kernel(per_element(count), *arguments)`."""

    def __init__(self, source):
        self.source, self.binaries = source, {}
        self.kernels = [Kernel(self, name, bool(template), rest) for template, name, rest in KERNEL.findall(source)]
        vars(self).update({kernel.name: kernel for kernel in self.kernels})

    def instances(self, real):
        return [kernel.instance(real) for kernel in self.kernels if kernel.is_template == (real is not None)]

    def compiled(self, real):
        """Each precision is compiled when it is first used. CuPy keeps the result on disk."""
        if real not in self.binaries:
            self.binaries[real] = cupy.RawModule(
                code=self.source, options=OPTIONS, name_expressions=self.instances(real)
            )
        return self.binaries[real]


def load(str family):
    return Module(source_of(f"{family}.cu"))
