"""Sums, means and extremes over axes, and running sums and products along one."""
from math import prod

import cupy

from pydl._core.cuda._runtime.launcher import WARP, load, per_row
from pydl._core.cuda.memory import contiguous, copy

KERNELS = load("reductions")
MOST_ROWS = 1 << 14  # For `sum_columns`, in which a single block takes all of a column.
MOST_SINGLE_TERMS = 4096  # A thread of CuPy's may add many in turn, so longer sums are taken in float64.


def sum(x, tuple axes):
    if not axes:
        return copy(x)
    is_long = x.dtype.kind == "f" and prod([x.shape[axis] for axis in axes]) > MOST_SINGLE_TERMS
    return contiguous(x.sum(axes, "float64" if is_long else x.dtype, keepdims=True).astype(x.dtype, copy=False))


def sum_columns_into(sums, matrix, twin=None):
    rows, width = matrix.shape
    if rows <= MOST_ROWS:
        blocks = per_row((width + WARP - 1) // WARP, 0)[0]
        return KERNELS.sum_columns((blocks, WARP * min(rows // 32 + 1, 32)), sums, twin, matrix)
    sums[...] = sum(matrix, (0,))[0]
    if twin is not None:
        twin[...] = sums


def means(x, tuple axes, count):
    return contiguous((x.sum(axes, "float64", keepdims=True) / count).astype(x.dtype, copy=False)) if axes else copy(x)


def sums_of_squares(x, tuple axes):
    squares = x.astype("float64")
    squares *= squares
    return sum(squares, axes)


def extremes(str name, x, tuple axes):
    return getattr(x, name)(axes, keepdims=True)


def extreme_positions(str name, x, Py_ssize_t axis):
    positions = getattr(x, "arg" + name)(axis, keepdims=True)
    if x.dtype.kind != "f":
        return positions
    is_nan = cupy.isnan(x)  # CuPy would keep any one of them, and not the first.
    return cupy.where(is_nan.any(axis, keepdims=True), is_nan.argmax(axis, keepdims=True), positions)


def scan(str name, x, Py_ssize_t axis, bint backwards):
    accumulator = "float64" if x.dtype.kind == "f" else x.dtype
    totals = getattr(cupy, name)(cupy.flip(x, axis) if backwards else x, axis, accumulator)
    return (cupy.flip(totals, axis) if backwards else totals).astype(x.dtype, order="C", copy=False)
