"""Arrays in awkward memory: the layouts of support/layouts.py, and some that cannot or must not be written to."""

import functools
import itertools
import mmap
import tempfile

import numpy as np
from numpy.lib.stride_tricks import as_strided

from support import layouts

FAR = 2**31 + 2**20  # Elements.
MAX_FAR_ROWS = 40
READ_ONLY = ("read_only", "broadcast")
REPEATING = ("broadcast", "zero_strides", "overlapping")  # They show an element in several places.
LAYOUTS = (*layouts.LAYOUTS, "read_only", *REPEATING, "odd_strides", "far_rows", "far_columns")
_far_offsets = itertools.cycle(range(0, 2**20, 2**16))


def lazy_zeros(size):
    """Bytes that take memory only where they are touched: a file that is one hole."""
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)


@functools.cache
def far_memory():
    return lazy_zeros(MAX_FAR_ROWS * FAR * 8)


def _far(values, axis):
    """Neighbours along `axis` are more than 2^31 elements apart."""
    moved = np.moveaxis(values, axis, 0)
    if len(moved) > MAX_FAR_ROWS or moved[:1].nbytes > 2**16:
        return values.copy()
    strides = (FAR * values.itemsize, *np.empty_like(moved[:1], order="C").strides[1:])
    array = np.ndarray(moved.shape, values.dtype, far_memory(), next(_far_offsets), strides)
    array[...] = moved
    return np.moveaxis(array, 0, axis)


def laid_out(values, layout):
    """A new array of `values`; for a repeating layout, of some of them."""
    if values.size == 0:
        array = np.empty_like(values)
    elif layout in ("broadcast", "zero_strides"):
        array = values.copy()
        array = np.ndarray(array.shape, array.dtype, array, 0, (0, *array.strides[1:])[: array.ndim])
    elif layout == "overlapping":
        array = as_strided(values.copy(), strides=(values.itemsize,) * values.ndim)
    elif layout == "odd_strides":  # No multiple of the item size.
        array = np.zeros(values.shape, [("value", values.dtype), ("gap", "u1")])["value"]
        array[...] = values
    elif layout.startswith("far"):
        array = _far(values, 0 if layout == "far_rows" else -1) if values.ndim else values.copy()
    else:
        array = layouts.laid_out(values, layout if layout in layouts.LAYOUTS and values.ndim < 8 else "contiguous")
    if layout in READ_ONLY:
        array.flags.writeable = False
    return array
