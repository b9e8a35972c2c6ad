"""The one way to start a kernel. CuPy checks no argument, so each is checked here against the kernel's own source.

kernels/common.cuh lists the parameter types. `T` is float or double, whichever the first array of `T` holds.
"""
import re
import struct
from pathlib import Path

import cupy
import numpy

import pydl._core

MAX_DIMENSIONS = 8  # As in common.cuh, like the layouts of the two structs.
VIEW, INTS = struct.Struct(f"Q{1 + 2 * MAX_DIMENSIONS}q"), struct.Struct(f"{MAX_DIMENSIONS}q")
WARP, BLOCK, MAX_BLOCKS = 32, 256, 1 << 16
OPTIONS = ("--std=c++17",)

REALS = {numpy.dtype("float32"): "float", numpy.dtype("float64"): "double"}
C_TYPES = {"Index": "int64", "int": "int32", "Bits": "uint64", "double": "float64", "bool": "bool"}
KERNEL = re.compile(r"^(template <typename T>\s+)?__global__ void (\w+)\(([^)]*)\)", re.MULTILINE)
PARAMETER = re.compile(r"(?:(View|Flat)<)?(?:const )?(\w+)[>]?([*])? (\w+)")

cdef object PACKAGE = Path(pydl._core.__file__).parent
# Where setup.py installs the sources, and where they are in a checkout that was built in place.
FOLDERS = [PACKAGE / "_core/kernels", PACKAGE.parent / "ext/cuda/kernels", PACKAGE.parent / "ext/native"]

cdef dict BYTES = {layout.size: numpy.dtype([("bytes", "u1", layout.size)]) for layout in (VIEW, INTS)}
cdef tuple NUMBERS = (int, float, numpy.number), INTEGERS = (int, numpy.integer, numpy.bool_)


def source_of(str name):
    """A file's text, with the files that it includes in place."""
    path = next((folder / name for folder in FOLDERS if (folder / name).exists()), FOLDERS[0] / name)
    return re.sub(r'(?m)^#include "(.+)"$', lambda found: source_of(found[1]), path.read_text(encoding="utf-8"))


def per_element(Py_ssize_t count):
    """The (blocks, threads) for a kernel that loops with FOR_EACH."""
    threads = min(BLOCK, max(count + WARP - 1, WARP) // WARP * WARP)
    return min((count + threads - 1) // threads, MAX_BLOCKS), threads


def per_row(Py_ssize_t rows, Py_ssize_t width):
    """The same for FOR_EACH_ROW, in which a block shares out about `width` elements."""
    return min(rows, MAX_BLOCKS), per_element(width)[1]


cdef object by_value(bytes packed):
    return numpy.frombuffer(packed, BYTES[len(packed)])  # CuPy passes a NumPy array of one item as a struct.


cdef object view_of(array, bint merges_axes):
    cdef list sizes = [], steps = []
    itemsize = array.itemsize
    for size, stride in zip(array.shape, array.strides):
        if merges_axes and size == 1:
            continue
        if merges_axes and sizes and steps[-1] * itemsize == size * stride:
            size *= sizes.pop()
            steps.pop()
        sizes.append(size)
        steps.append(stride // itemsize)
    spare = MAX_DIMENSIONS - len(sizes)
    if spare < 0:
        raise TypeError(f"has more than {MAX_DIMENSIONS} dimensions")
    return by_value(VIEW.pack(array.data.ptr, len(sizes), *sizes, *(1,) * spare, *steps, *(0,) * spare))


cdef object checked(value, str form, dtype):
    """`value` as CuPy must be given it. None stands for an array that the kernel can do without."""
    if form == "Ints":
        return by_value(INTS.pack(*value, *(0,) * (MAX_DIMENSIONS - len(value))))
    if form == "scalar":
        if not isinstance(value, NUMBERS if dtype.kind == "f" else INTEGERS):
            raise TypeError(f"must be a number that {dtype} can hold, not {type(value).__name__}")
        return dtype.type(value)
    if value is None:
        return None if form == "*" else by_value(bytes(VIEW.size))
    if not isinstance(value, cupy.ndarray) or value.dtype != dtype:
        found = value.dtype if isinstance(value, cupy.ndarray) else type(value)
        raise TypeError(f"must be a device array of {dtype}, not {found}")
    if form != "*":
        return view_of(value, form == "Flat")
    if not value.flags.c_contiguous:
        raise TypeError(f"must be contiguous, but has shape {value.shape} and strides {value.strides}")
    return value


class Kernel:
    def __init__(self, module, name, is_template, declaration):
        self.module, self.name, self.is_template, self.functions = module, name, is_template, {}
        self.parameters = []  # Each one's name, form and dtype, which is None for T.
        for text in declaration.split(","):
            view, kind, star, parameter = PARAMETER.fullmatch(text.strip()).groups()
            dtype = None if kind == "T" else numpy.dtype(C_TYPES["Index" if kind == "Ints" else kind])
            self.parameters.append((parameter, view or star or ("Ints" if kind == "Ints" else "scalar"), dtype))

    def instance(self, real):
        return f"{self.name}<{REALS[real]}>" if self.is_template else self.name

    def checked(self, list parameters, tuple arguments):
        """The dtype of T, and the arguments as CuPy must be given them."""
        if len(arguments) != len(parameters):
            raise TypeError(f"The kernel {self.name} takes {len(parameters)} arguments, not {len(arguments)}.")
        real = None
        for (_, form, dtype), value in zip(parameters, arguments):
            if dtype is None and isinstance(value, cupy.ndarray):
                real = value.dtype
                break
        if self.is_template and real not in REALS:
            raise TypeError(f"The kernel {self.name} needs device arrays of float32 or float64.")
        values = []
        for (name, form, dtype), value in zip(parameters, arguments):
            try:
                values.append(checked(value, form, real if dtype is None else dtype))
            except TypeError as error:
                raise TypeError(f"The kernel {self.name}: `{name}` {error}.") from None
        return real, tuple(values)

    def launch(self, tuple grid, real, tuple values):
        if grid[0] == 0:  # CuPy would run one block.
            return
        if real not in self.functions:
            self.functions[real] = self.module.compiled(real).get_function(self.instance(real))
        self.functions[real](grid[:1], grid[1:], values)

    def __call__(self, grid, *arguments):
        self.launch(grid, *self.checked(self.parameters, arguments))

    def bound(self, *last):
        """For a loop: check the `last` arguments once. The result takes a grid and the integers that come before them.

        The caller keeps the arrays alive.
        """
        leading = self.parameters[:len(self.parameters) - len(last)]
        real, values = self.checked(self.parameters[len(leading):], last)

        def launch(grid, *first):
            numbers = [checked(value, form, dtype) for (_, form, dtype), value in zip(leading, first, strict=True)]
            self.launch(grid, real, (*numbers, *values))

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
