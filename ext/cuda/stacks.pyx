"""Products of stacks of matrices."""
import cupy

from pydl._core.cuda.gemm import multiply_if_small
from pydl._core.cuda.memory import contiguous, empty, zeros
from pydl._core.cuda.parameters import MAX_DIMENSIONS


def matmul(a, b):
    shape = a.shape[:-1] + b.shape[-1:]
    if not (a.size and b.size):
        return zeros(shape, a.dtype)
    if len(shape) <= MAX_DIMENSIONS and a.shape[:-2] == b.shape[:-2]:
        out = empty(shape, a.dtype)
        if multiply_if_small(out, a, b):
            return out
        del out
    return contiguous(cupy.matmul(a, b))
