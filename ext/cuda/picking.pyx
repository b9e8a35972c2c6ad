"""Single elements of an array, by their positions."""
from math import nan, prod

import cupy

from pydl._core.cuda.memory import copy
from pydl._core.cuda.rows import add_at, first_outside, runs_of
from pydl._core.tensor.determinism import is_deterministic

SIGN_BIT = -(2**63)


def flat_positions(ids, tuple shape, int axis):
    ids = copy(ids)
    stray = first_outside(ids.reshape(-1), shape[axis])
    positions = ids * prod(shape[axis + 1:])
    for each, size in enumerate(ids.shape):
        if each != axis and size > 1:
            positions += (cupy.arange(size) * prod(shape[each + 1:])).reshape((size,) + (1,) * (ids.ndim - 1 - each))
    return positions.reshape(-1), stray


def coordinates(mask):
    return cupy.argwhere(mask)


def take(array, positions):
    return array.reshape(-1)[positions]


def select(array, tuple index, axis):
    """CuPy would wrap a position that is out of range around."""
    kinds = [item.dtype.kind if isinstance(item, cupy.ndarray) else None for item in index]
    spans = [0 if item is None or item is ... else item.ndim if kind == "b" else 1 for item, kind in zip(index, kinds)]
    at = 0
    for item, kind, span in zip(index, kinds, spans):
        if kind == "i":
            size, positions = array.shape[at], item.astype("int64", order="C").reshape(-1)
            stray = first_outside(cupy.where(positions < 0, ~positions, positions), size)
            if stray is not None:
                raise IndexError(
                    f"index {stray if (positions == stray).any() else ~stray} is out of bounds for size {size}"
                )
        at += array.ndim - sum(spans) if item is ... else span
    return array[index]


def put_in_order(array, index, values):
    """Any of the values for one place may end up there, unless all are first replaced by the last."""
    if values.size > 1:
        places = cupy.arange(array.size).reshape(array.shape)[index]
        flat = places.ravel()
        order = runs_of(flat)[1]
        last = order[cupy.searchsorted(flat[order], flat, "right") - 1]
        values = cupy.broadcast_to(values, places.shape).ravel()[last].reshape(places.shape)
    array[index] = values


def combine_at(str name, vector, positions, values):
    if name == "add":
        add_at(vector, positions, values)
    elif name == "assign" and is_deterministic():
        put_in_order(vector, positions, values)
    elif name == "assign":
        vector[positions] = values
    elif vector.dtype.kind == "f":  # CuPy's `at` drops NaN.
        was_nan = cupy.isnan(vector)
        getattr(cupy, name).at(vector, positions, values)
        vector[positions[cupy.isnan(values)]] = nan
        vector[...] = cupy.where(was_nan, vector.dtype.type(nan), vector)
    else:  # It takes no int64, so integers are shifted into uint64, which keeps their order.
        result, sent = [(each.astype("int64") ^ SIGN_BIT).view("uint64") for each in (vector, values)]
        getattr(cupy, name).at(result, positions, sent)
        vector[...] = (result.view("int64") ^ SIGN_BIT).astype(vector.dtype)
