"""Pooling and interpolation of the last two axes."""
from math import prod

import cupy

from pydl._core.cuda._runtime.launcher import load, per_element
from pydl._core.cuda.memory import empty, zeros
from pydl._core.cuda.rows import add_at
from pydl._core.tensor.determinism import is_deterministic

KERNELS = load("pooling")


cdef object result_for(planes, rows, columns):
    return empty((*planes.shape[:2], len(rows[0]) - 1, len(columns[0]) - 1), planes.dtype)


def resample(planes, rows, columns):
    result = result_for(planes, rows, columns)
    KERNELS.resample(per_element(result.size), result.size, result, planes, *rows, *columns)
    return result


def maximum(planes, rows, columns, with_places):
    result = result_for(planes, rows, columns)
    places = empty(result.shape, "int32") if with_places else None
    KERNELS.maximum(per_element(result.size), result.size, result, places, planes, *rows[:2], *columns[:2])
    return result, places


def scatter(values, places, size):
    result = zeros((*values.shape[:2], *size), values.dtype)
    if is_deterministic():
        planes = cupy.arange(prod(values.shape[:2])).reshape(*values.shape[:2], 1, 1)
        add_at(result.reshape(-1), cupy.where(places < 0, -1, planes * prod(size) + places).reshape(-1), values)
    else:
        KERNELS.scatter(per_element(values.size), values.size, result, values, places)
    return result
