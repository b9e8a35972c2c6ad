"""Sums and extremes over axes, and running sums along one."""
import cupy

from pydl._core.cuda.memory import contiguous, copy


def sum(x, tuple axes):
    return contiguous(x.sum(axes, x.dtype, keepdims=True)) if axes else copy(x)


def extremes(str name, x, tuple axes):
    return getattr(x, name)(axes, keepdims=True)


def extreme_positions(str name, x, Py_ssize_t axis):
    return getattr(x, "arg" + name)(axis, keepdims=True)


def running_sums(x, Py_ssize_t axis, bint backwards):
    totals = cupy.cumsum(cupy.flip(x, axis) if backwards else x, axis, "float64")
    return (cupy.flip(totals, axis) if backwards else totals).astype(x.dtype, order="C", copy=False)
