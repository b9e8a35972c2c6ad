"""Sums of products `left.T @ right`. Every kernel runs beside its caller, so a sum in progress is just an array."""
import cupy

from pydl._core.cuda.gemm import multiply_into
from pydl._core.cuda.memory import empty

MAX_REVISITED = 1 << 20  # Elements. Adding to a larger sum once for each pair costs more than joining the pairs.


def start(lefts, rights, earlier):
    total = empty((lefts[0].shape[1], rights[0].shape[1]), lefts[0].dtype) if earlier is None else earlier
    if total.size > MAX_REVISITED:
        lefts, rights = [cupy.concatenate(lefts)], [cupy.concatenate(rights)]
    for position, (left, right) in enumerate(zip(lefts, rights)):
        multiply_into(total, left.T, right, position > 0 or earlier is not None)
    return total


def finish(lefts, rights, earlier):
    return start(lefts, rights, earlier) if lefts else earlier
