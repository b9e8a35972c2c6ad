"""Convolutions, as products with a matrix of windows: (groups, inputs * taps, examples * positions)."""
from math import prod

from pydl._core.cuda import gemm, stacks
from pydl._core.cuda._runtime.launcher import load, per_element
from pydl._core.cuda.memory import empty, zeros
from pydl._core.cuda.pointwise import update

KERNELS = load("convolution")
ENTRIES_AT_ONCE = 1 << 26  # Of that matrix. A larger batch goes through in parts.


cdef list parts_of(image, tuple kernel, tuple size):
    step = max(1, ENTRIES_AT_ONCE // max(image.shape[1] * prod(kernel) * prod(size), 1))
    return [slice(start, start + step) for start in range(0, len(image), step)]


cdef object product(a, b):
    return gemm.matmul(a[0], b[0])[None] if len(a) == 1 else stacks.matmul(a, b)


cdef object grouped(array, groups, Py_ssize_t row_axes):
    """A matrix for each group, with the first `row_axes` axes as its rows."""
    return array.reshape(groups, prod(array.shape[:row_axes]) // groups, prod(array.shape[row_axes:]))


cdef object windows_of(image, tuple kernel, tuple size, tuple geometry):
    windows = empty((image.shape[1], *kernel, len(image), *size), image.dtype)
    KERNELS.unfold(per_element(windows.size), windows.size, windows, image, *geometry[:3])
    return grouped(windows, geometry[3], 3)


def features(image, weights, bias, size, geometry):
    result = empty((len(image), len(weights), *size), image.dtype)
    for part in parts_of(image, weights.shape[2:], size):
        found = product(grouped(weights, geometry[3], 1), windows_of(image[part], weights.shape[2:], size, geometry))
        result[part] = found.reshape(len(weights), len(image[part]), *size).swapaxes(0, 1)
    if bias is not None:
        update("add", result, bias[:, None, None])
    return result


def image(features, weights, bias, size, geometry):
    groups, kernel = geometry[3], weights.shape[2:]
    result = empty((len(features), weights.shape[1] * groups, *size), features.dtype)
    for part in parts_of(result, kernel, features.shape[2:]):
        given, out = features[part].swapaxes(0, 1), result[part]
        windows = product(grouped(weights, groups, 1).swapaxes(1, 2), grouped(given, groups, 1))
        windows = windows.reshape(out.shape[1], *kernel, *given.shape[1:])
        KERNELS.fold(per_element(out.size), out.size, out, windows, bias, *geometry[:3])
    return result


def weights(image, features, size, geometry):
    result = zeros((features.shape[1], image.shape[1] // geometry[3], *size), image.dtype)
    for part in parts_of(image, size, features.shape[2:]):
        windows = windows_of(image[part], size, features.shape[2:], geometry)
        found = product(grouped(features[part].swapaxes(0, 1), geometry[3], 1), windows.swapaxes(1, 2))
        update("add", result, found.reshape(result.shape))
    return result


def channel_sums(planes):
    return planes.sum((0, 2, 3))
