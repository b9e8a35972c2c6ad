"""Device arrays, from CuPy's pool."""
from pydl._core.tensor.shapes cimport MAX_DIMENSIONS

from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod

import cupy
import numpy

from pydl._core.tensor.shapes import may_repeat
from pydl.errors import OutOfMemoryError, ShapeError

cdef object allocated = 0
cdef object cached_constant = lru_cache(256)(cupy.asarray)


def empty_cache():
    cupy.get_default_memory_pool().free_all_blocks()


def cached_bytes():
    return cupy.get_default_memory_pool().free_bytes()


def used_bytes():
    return cupy.get_default_memory_pool().used_bytes()


def allocated_bytes():
    """The sizes of all arrays made here so far, freed or not."""
    return allocated


def synchronize():
    cupy.cuda.runtime.deviceSynchronize()


def empty(tuple shape, dtype):
    global allocated
    if len(shape) > MAX_DIMENSIONS:
        raise ShapeError(f"A tensor has at most {<int>MAX_DIMENSIONS} dimensions, not {len(shape)}.")
    if shape and not 0 <= min(shape) <= max(shape) < 2 ** 63:
        raise ShapeError(f"The shape {shape} has a size that is negative or too large.")
    size = prod(shape) * numpy.dtype(dtype).itemsize
    try:
        if size > 2 ** 52:
            raise MemoryError
        array = cupy.empty(shape, dtype)
    except MemoryError:
        raise OutOfMemoryError(f"The GPU has no room for {size:,} bytes; {used_bytes():,} are in use.") from None
    allocated += size
    return array


def zeros(tuple shape, dtype):
    array = empty(shape, dtype)
    array.fill(0)
    return array


def constant(double value, dtype):
    """Loops use the same few again and again, and each would be a transfer."""
    # 0.0 and -0.0 would be one key. Computed numbers, which seldom recur, would look like a leak.
    return (cached_constant if value and value == round(value, 6) else cupy.asarray)(value, dtype)


def copy(array):
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


def assign(target, values):
    target[...] = copy(values) if cupy.may_share_memory(target, values) else values


def converted(array, dtype):
    return array.astype(dtype, order="C" if 0 in array.strides else "K")


def broadcast(array, shape):
    return cupy.broadcast_to(array, shape)


def split(array, axis, sizes):
    before = (slice(None),) * axis
    return [array[(*before, slice(start, stop))] for start, stop in pairwise(accumulate(sizes, initial=0))]


def unbind(array, axis):
    before = (slice(None),) * axis
    return [array[(*before, position, ...)] for position in range(array.shape[axis])]


def concatenate(parts, axis, shape, dtype):
    result = empty(shape, dtype)
    if result.size:
        cupy.concatenate(parts, axis, result, casting="unsafe")
    return result


def reshape(array, tuple shape):
    return array.reshape(shape)


def contiguous(array):
    return array if array is None or array.flags.c_contiguous else copy(array)


def is_exclusive(array, references=1):
    """It is never known, since CuPy's views can share memory without referring to each other."""
    return False


def is_writable(array):
    """CuPy has no read-only arrays. One that shows an element twice counts as such."""
    return array.flags.c_contiguous or not may_repeat(array)


def address(array):
    return array.data.ptr


def to_host(array):
    return array.get()


def from_host(array):
    # The transfer is asynchronous, so it reads a copy that nobody else can write to.
    return cupy.asarray(numpy.array(array, order="C"))
