"""Single elements of an array, by their positions."""
from math import prod

import cupy


def flat_positions(ids, tuple shape, int axis):
    positions = ids * prod(shape[axis + 1:])
    for each, size in enumerate(ids.shape):
        if each != axis and size > 1:
            positions += (cupy.arange(size) * prod(shape[each + 1:])).reshape((size,) + (1,) * (ids.ndim - 1 - each))
    return positions.reshape(-1)


def take(array, positions):
    return array.reshape(-1)[positions]
