"""Element-wise kernels on float arrays, with broadcasting."""
import re

import cupy

from pydl._core.cuda._runtime.launcher import MAX_DIMENSIONS, load, per_element, per_row
from pydl._core.cuda.memory import contiguous, empty

KERNELS, SPECIAL = load("pointwise"), load("special")
MAX_PARTIAL_SUMS = 256

# Each function's kernel, and its position in that file's list.
FUNCTIONS = {
    name: (module.apply, position)
    for module in (KERNELS, SPECIAL) for position, name in enumerate(re.findall(r"(?m)^    DO\((\w+),", module.source))
}


cdef object spread(array, tuple shape):
    if array.shape != shape:
        array = cupy.broadcast_to(array, shape)
    return contiguous(array) if len(shape) > MAX_DIMENSIONS else array


cdef object map_into(out, str name, x, y, double u=0, double v=0):
    kernel, function = FUNCTIONS[name]
    kernel(per_element(out.size), function, out.size, out, spread(x, out.shape), spread(y, out.shape), u, v)
    return out


def unary(str name, x):
    return map_into(empty(x.shape, x.dtype), name, x, x)


def binary(str name, x, y, tuple shape=None, out=None):
    return map_into(empty(x.shape if shape is None else shape, x.dtype) if out is None else out, name, x, y)


def with_numbers(str name, x, y, u, v, tuple shape=None):
    return map_into(empty(x.shape if shape is None else shape, x.dtype), name, x, y, u, v)


def update(str name, x, y):
    if x.ndim <= MAX_DIMENSIONS:
        map_into(x, name, x, y)
    else:
        x[...] = binary(name, x, y)


def sum_squares(x):
    """A 0-d float64 array."""
    grid = per_row(min(per_element(x.size)[0], MAX_PARTIAL_SUMS), x.size)
    sums = empty(grid[:1], "float64")
    KERNELS.sum_squares(grid, x.size, spread(x, x.shape), sums)
    return sums.reshape(()) if grid[0] == 1 else sums.sum()


def sum_over(x, count):
    return (x.sum(None, "float64") / count).astype(x.dtype, copy=False)


def dropout(x, probability, seed):
    out = empty(x.shape, x.dtype)
    scale, threshold = dropout_settings(probability)
    KERNELS.drop(per_element(x.size), x.size, out, spread(x, x.shape), scale, threshold, seed)
    return out


def dropout_settings(double probability):
    """The factor on what is kept, and the hash below which an element is dropped."""
    return 1 / (1 - probability) if probability < 1 else 0, int(min(probability * 4294967296.0, 4294967295.0))
