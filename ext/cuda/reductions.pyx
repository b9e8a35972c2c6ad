"""Sums, means, products and extremes over axes, running ones along an axis, and distances between rows."""
from math import inf, prod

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


def products(x, tuple axes):
    return x.prod(axes, x.dtype, keepdims=True)


def extremes(str name, x, tuple axes):
    return getattr(x, name)(axes, keepdims=True)


def extreme_positions(str name, x, Py_ssize_t axis):
    positions = getattr(x, "arg" + name)(axis, keepdims=True)
    if x.dtype.kind != "f":
        return positions
    is_nan = cupy.isnan(x)  # CuPy would keep any one of them, and not the first.
    return cupy.where(is_nan.any(axis, keepdims=True), is_nan.argmax(axis, keepdims=True), positions)


cdef object by_doubling(combine, x, Py_ssize_t axis):
    """After each round, an element combines twice as many of those up to it."""
    result = copy(x)
    lines, reach = result.swapaxes(0, axis), 1
    while reach < len(lines):
        lines[reach:] = combine(lines[:-reach], lines[reach:])
        reach *= 2
    return result


cdef object sums_from_the_end(values, Py_ssize_t axis):
    return cupy.flip(cupy.cumsum(cupy.flip(values, axis), axis, "float64"), axis)


def scan(str name, x, Py_ssize_t axis, bint backwards):
    if name == "logcumsumexp":
        return by_doubling(cupy.logaddexp, x, axis)
    accumulator = "float64" if x.dtype.kind == "f" else x.dtype
    totals = getattr(cupy, name)(cupy.flip(x, axis) if backwards else x, axis, accumulator)
    return (cupy.flip(totals, axis) if backwards else totals).astype(x.dtype, order="C", copy=False)


cdef object share_of(part, whole):
    return cupy.where(part == -inf, 0.0, cupy.where(part == whole, 1.0, cupy.exp(part - whole)))


def scan_grad(str name, x, y, grad, Py_ssize_t axis):
    if name == "logcumsumexp":
        later = copy(grad)
        lines, totals, reach = later.swapaxes(0, axis), y.swapaxes(0, axis), 1
        while reach < len(lines):
            lines[:-reach] += lines[reach:] * share_of(totals[:-reach], totals[reach:])
            reach *= 2
        return later * share_of(x, y)
    # Dividing an element out works only before the first zero. That zero is left out by making it 1.
    zeros_so_far = cupy.cumsum(x == 0, axis)
    is_first_zero = (x == 0) & (zeros_so_far == 1)
    before = sums_from_the_end(grad * y, axis) / x
    at_zero = sums_from_the_end(grad * scan("cumprod", x + is_first_zero, axis, False), axis)
    return cupy.where(zeros_so_far == 0, before, cupy.where(is_first_zero, at_zero, 0))


def running_extremes(str name, x, Py_ssize_t axis):
    values = by_doubling(cupy.maximum if name == "max" else cupy.minimum, x, axis)
    places = cupy.arange(x.shape[axis]).reshape((x.shape[axis],) + (1,) * (x.ndim - axis - 1))
    return values, by_doubling(cupy.maximum, cupy.where((x == values) | (x != x), places, 0), axis)


def distances(a, b):
    return cupy.sqrt(sums_of_squares(a[:, :, None] - b[:, None], (3,))[..., 0]).astype(a.dtype)


def weighted_differences(a, b, weights):
    return sum((a[:, :, None] - b[:, None]) * weights[..., None], (2,))[:, :, 0]
