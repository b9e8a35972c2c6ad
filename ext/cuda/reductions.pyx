"""Sums over axes. Those that every training step takes have kernels here, which start sooner than CuPy's."""
from math import prod

from pydl._core.cuda.launcher import BLOCK, WARP, load, per_row
from pydl._core.cuda.memory import contiguous, copy, empty
from pydl._core.cuda.parameters import MAX_DIMENSIONS

KERNELS = load("sums")
MAX_FOR_ONE_BLOCK = 1 << 14  # Elements.
BAND_ROWS = 256


def total_over(x, divisor):
    """x.sum() / divisor for floats, summed in double precision."""
    size = x.size
    if size > MAX_FOR_ONE_BLOCK or x.ndim > MAX_DIMENSIONS:
        return (x.sum(None, "float64") / divisor).astype(x.dtype, copy=False)
    out = empty((), x.dtype)
    KERNELS.total_over(per_row(1, size), size, x, divisor, out)
    return out


def column_sums(matrix):
    rows, columns = matrix.shape
    bands = max(1, (rows + BAND_ROWS - 1) // BAND_ROWS)
    sums = empty((columns,) if bands == 1 else (bands, columns), matrix.dtype)
    grid = per_row(bands * ((columns + WARP - 1) // WARP), min(rows * WARP, BLOCK))
    KERNELS.column_sums(grid, sums, matrix, bands, BAND_ROWS)
    return sums if bands == 1 else column_sums(sums)


def channel_sums(x):
    """(batch, channels, ...) to (channels,)."""
    if x.ndim == 2:
        return column_sums(x)
    sums = empty(x.shape[:2], x.dtype)
    planes = contiguous(x).reshape(sums.size, prod(x.shape[2:]))
    KERNELS.row_sums(per_row(*planes.shape), sums, planes)
    return column_sums(sums)


def sum(x, tuple axes):
    if not axes:
        return copy(x)
    if x.dtype.kind == "f" and len(axes) == x.ndim and x.size <= MAX_FOR_ONE_BLOCK:
        return total_over(x, 1).reshape((1,) * x.ndim)
    return contiguous(x.sum(axes, x.dtype, keepdims=True))
