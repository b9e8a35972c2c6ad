"""Sums over axes."""
from pydl._core.cuda.memory import contiguous, copy


def sum(x, tuple axes):
    return contiguous(x.sum(axes, x.dtype, keepdims=True)) if axes else copy(x)
