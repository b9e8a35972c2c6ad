"""The one way to start a kernel. CuPy checks no argument, so each is checked here against the kernel's own source.

`T` is float or double, whichever the first array of `T` holds. A struct is given field by field.
"""
cimport cython
from libc.stdint cimport uint64_t

from pydl._core.cuda._runtime.arguments cimport Field, fields_of

import re
from pathlib import Path

import cupy
import numpy

import pydl._core
from pydl._core.cuda.driver import limits
from pydl._core.cuda.memory import require_first_gpu, with_room


cdef enum:
    WARP_THREADS = 32
    BLOCK_THREADS = 256
    MOST_BLOCKS = 1 << 16
    MOST_WORDS = 512  # CUDA limits a kernel's arguments to 4 KiB.


WARP, BLOCK = WARP_THREADS, BLOCK_THREADS
OPTIONS = ("--std=c++17",)
REALS = {numpy.dtype("float32"): "float", numpy.dtype("float64"): "double"}
KERNEL = re.compile(r"(?m)^(template <typename T>\s+)?__global__ void (?:__launch_bounds__\(\w+\)\s+)?(\w+)\(([^)]*)\)")

cdef object PACKAGE = Path(pydl._core.__file__).parent
# Where setup.py installs the sources, and where they are in a checkout that was built in place.
FOLDERS = [PACKAGE / "_core/kernels", PACKAGE.parent / "ext/cuda/kernels", PACKAGE.parent / "ext/native"]


def source_of(str name):
    """A file's text, with the files that it includes in place."""
    path = next((folder / name for folder in FOLDERS if (folder / name).exists()), FOLDERS[0] / name)
    return re.sub(r'(?m)^#include "(.+)"$', lambda found: source_of(found[1]), path.read_text(encoding="utf-8"))


cdef inline Py_ssize_t threads_for(Py_ssize_t count) noexcept:
    return min(<Py_ssize_t>BLOCK_THREADS, (max(count, 1) + WARP_THREADS - 1) // WARP_THREADS * WARP_THREADS)


def per_element(Py_ssize_t count):
    """The (blocks, threads) for a kernel that loops with FOR_EACH."""
    cdef Py_ssize_t threads = threads_for(count)
    return min((count + threads - 1) // threads, <Py_ssize_t>MOST_BLOCKS), threads


def per_row(Py_ssize_t rows, Py_ssize_t width):
    """The same for FOR_EACH_ROW, in which a block shares out about `width` elements."""
    return min(rows, <Py_ssize_t>MOST_BLOCKS), threads_for(width)


@cython.final
cdef class Arguments:
    """Room for those of one launch. CuPy hands a CPointer's address to the driver, which copies the bytes at once."""

    cdef uint64_t words[MOST_WORDS]
    cdef tuple pointers

    def __cinit__(self, list offsets):
        self.pointers = tuple([cupy.cuda.function.CPointer(<size_t>self.words + offset) for offset in offsets])


@cython.final
cdef class Instance:
    """A kernel in one precision. It is compiled when it is first launched."""

    cdef readonly list offsets  # Of each parameter.
    cdef readonly Py_ssize_t size
    cdef Kernel kernel
    cdef list fields
    cdef list spare  # Arguments that no launch is using. Another thread may launch while the driver reads one.
    cdef object real, function

    def __cinit__(self, Kernel kernel, real):
        cdef Field field
        self.kernel, self.real, self.fields, self.offsets, self.spare = kernel, real, [], [], []
        for field in kernel.fields:
            field = field.placed(real, self.size)
            self.fields.append(field)
            self.size = field.offset + field.size
            if field.starts_parameter:
                self.offsets.append(field.offset)
        if self.size > 8 * MOST_WORDS:
            raise TypeError(f"The kernel {kernel.name} takes {self.size} bytes of arguments, which CUDA refuses.")

    cdef int pack(self, Arguments arguments, tuple values, Py_ssize_t first) except -1:
        cdef Field field
        cdef Py_ssize_t at
        for at in range(len(values)):
            field = self.fields[first + at]
            try:
                field.pack(<char*>arguments.words, values[at])
            except TypeError as error:
                raise TypeError(f"The kernel {self.kernel.name}: `{field.name}` {error}.") from None
        return 0

    def load(self, bint has_dynamic_memory):
        loaded = self.kernel.module.compiled(self.real).get_function(self.kernel.instance(self.real))
        if has_dynamic_memory:
            loaded.max_dynamic_shared_size_bytes = limits().shared_bytes
        self.function = loaded.kernel

    cdef int launch(self, tuple grid, Arguments arguments) except -1:
        if not grid[0]:  # CuPy would run one block.
            return 0
        require_first_gpu()
        shared_bytes, is_cooperative = grid[2:] if len(grid) > 2 else (0, False)
        if self.function is None:
            with_room(self.load, (shared_bytes > 0,))
        with_room(self.function, (grid[:1], grid[1:2], arguments.pointers, shared_bytes, None, is_cooperative))
        return 0


@cython.final
cdef class Kernel:
    """Called with a grid, which is (blocks, threads) or what `teams.grid_of` gives, and then the arguments."""

    cdef readonly str name
    cdef readonly bint is_template
    cdef object module
    cdef list fields
    cdef dict instances

    def __cinit__(self, module, str name, bint is_template, str declaration):
        self.module, self.name, self.is_template, self.instances = module, name, is_template, {}
        self.fields = fields_of(declaration, module.source)

    def instance(self, real):
        return f"{self.name}<{REALS[real]}>" if self.is_template else self.name

    cdef Instance instance_for(self, tuple values, Py_ssize_t first):
        cdef Py_ssize_t at
        if first < 0 or first + len(values) != len(self.fields):
            raise TypeError(f"The kernel {self.name} takes {len(self.fields)} arguments, not {len(values)}.")
        real = None
        for at in range(len(values) if self.is_template else 0):
            real = (<Field>self.fields[first + at]).real_in(values[at])
            if real is not None:
                break
        found = self.instances.get(real)
        if found is None:
            if self.is_template and real not in REALS:
                raise TypeError(f"The kernel {self.name} needs device arrays of float32 or float64.")
            found = self.instances[real] = Instance(self, real)
        return found

    def __call__(self, tuple grid, *values):
        cdef Instance instance = self.instance_for(values, 0)
        cdef Arguments arguments = instance.spare.pop() if instance.spare else Arguments(instance.offsets)
        instance.pack(arguments, values, 0)
        instance.launch(grid, arguments)
        instance.spare.append(arguments)

    def bound(self, *last):
        """For a loop: pack the `last` arguments once. The result takes a grid and the numbers that come before them.

        The caller keeps the arrays alive.
        """
        cdef Py_ssize_t leading = len(self.fields) - len(last)
        cdef Instance instance = self.instance_for(last, leading)
        cdef Arguments arguments = Arguments(instance.offsets)
        instance.pack(arguments, last, leading)

        def launch(tuple grid, *first):
            if len(first) != leading:
                raise TypeError(f"The kernel {self.name} takes {leading} more arguments, not {len(first)}.")
            instance.pack(arguments, first, 0)
            instance.launch(grid, arguments)

        return launch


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
