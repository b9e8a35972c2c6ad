"""The same values in different memory layouts. Floats are surrounded by NaN, so that a stray read shows."""

import numpy as np


def _poisoned(shape, dtype):
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 0, dtype)


def _contiguous(shape, dtype):
    size = int(np.prod(shape))
    return _poisoned(size + 64, dtype)[31 : 31 + size].reshape(shape)


def _transposed(shape, dtype):
    return _contiguous(shape[::-1], dtype).T


def _padded_rows(shape, dtype):
    return _poisoned([size + 3 for size in shape], dtype)[(*(slice(1, size + 1) for size in shape), ...)]


def _every_other(shape, dtype):
    return _poisoned([2 * size for size in shape], dtype)[(*(slice(None, None, 2) for _ in shape), ...)]


def _reversed(shape, dtype):
    return _contiguous(shape, dtype)[(*(slice(None, None, -1) for _ in shape), ...)]


def _unaligned(shape, dtype):
    return np.zeros(int(np.prod(shape)) * np.dtype(dtype).itemsize + 1, np.uint8)[1:].view(dtype).reshape(shape)


LAYOUTS = {
    make.__name__[1:]: make for make in (_contiguous, _transposed, _padded_rows, _every_other, _reversed, _unaligned)
}


def laid_out(values, layout="contiguous", dtype=None):
    values = np.asarray(values)
    array = LAYOUTS[layout](values.shape, dtype or values.dtype)
    array[...] = values
    return array
