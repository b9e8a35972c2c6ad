"""Sums of products `left.T @ right`. Every kernel runs beside its caller, so a sum in progress is just an array."""
import cupy

from pydl._core.cuda.gemm import multiply_into
from pydl._core.cuda.memory import empty


def start(lefts, rights, earlier):
    left, right = cupy.concatenate(lefts), cupy.concatenate(rights)
    total = empty((left.shape[1], right.shape[1]), left.dtype) if earlier is None else earlier
    return multiply_into(total, left.T, right, earlier is not None)


def finish(lefts, rights, earlier):
    return start(lefts, rights, earlier) if lefts else earlier
