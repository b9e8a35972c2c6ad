"""Which inputs each output of a pooling or an interpolation reads along one axis, and with what weights.

Each builder gives (count of outputs, output, source, weight), the last three with an item for each tap.
"""
from functools import lru_cache

import numpy


def sliding(size, count, kernel, stride, padding, dilation, count_padding, divisor):
    """Windows that average: over `divisor` if given, else over their taps in the input, or in the padded input."""
    sources = numpy.arange(count)[:, None] * stride - padding + numpy.arange(kernel) * dilation
    is_inside = (sources >= 0) & (sources < size)
    outputs = numpy.nonzero(is_inside)[0]
    counts = (sources < size + padding if count_padding else is_inside).sum(1)
    return count, outputs, sources[is_inside], numpy.ones(len(outputs)) / (divisor or counts[outputs])


def adaptive(size, count):
    """`count` windows that cover the input evenly, and average."""
    index = numpy.arange(count)
    starts = index * size // max(count, 1)
    lengths = ((index + 1) * size + count - 1) // max(count, 1) - starts
    outputs = numpy.repeat(index, lengths)
    sources = numpy.arange(len(outputs)) + (starts - lengths.cumsum() + lengths)[outputs]
    return count, outputs, sources, 1 / lengths[outputs]


def nearest(size, count, step, offset):
    # In single precision whatever the tensor's, which settles a position on a border as PyTorch does.
    positions = (numpy.arange(count, dtype="float32") + numpy.float32(offset)) * numpy.float32(step)
    return count, numpy.arange(count), numpy.minimum(positions.astype("int64"), size - 1), numpy.ones(count)


def linear(size, count, step, offset):
    positions = ((numpy.arange(count) + offset) * step - offset).clip(0, size - 1)
    sources = positions.astype("int64")[:, None] + numpy.arange(2)
    weights = 1 - abs(positions[:, None] - sources)
    is_used = weights > 0
    return count, numpy.nonzero(is_used)[0], sources[is_used], weights[is_used]


def cubic_filter(distances, slope):
    """Keys's cubic convolution kernel, which has `slope` at a distance of 1. No distance exceeds 2."""
    near = ((slope + 2) * distances - (slope + 3)) * distances * distances + 1
    far = slope * (distances - 1) * (distances - 2) * (distances - 2)
    return near * (distances < 1) + far * (distances >= 1)


def cubic(size, count, step, offset):
    positions = (numpy.arange(count) + offset) * step - offset
    sources = numpy.floor(positions).astype("int64")[:, None] + numpy.arange(-1, 3)
    weights = cubic_filter(abs(positions[:, None] - sources), -0.75)
    return count, numpy.arange(count).repeat(4), sources.clip(0, size - 1).reshape(-1), weights.reshape(-1)


def smoothing(size, count, step, is_cubic):
    """A linear or cubic filter, stretched by `step` if that is above 1, over the taps that lie in the input."""
    stretch, radius, centres = max(step, 1), 2 if is_cubic else 1, (numpy.arange(count) + 0.5) * step
    firsts = (centres - radius * stretch + 0.5).clip(0, size - 1).astype("int64")
    sources = firsts[:, None] + numpy.arange(int(2 * radius * stretch) + 2)
    distances = (abs(sources + 0.5 - centres[:, None]) / stretch).clip(0, radius)
    weights = (cubic_filter(distances, -0.5) if is_cubic else 1 - distances) * (sources < size)
    is_used = weights != 0
    outputs = numpy.nonzero(is_used)[0]
    return count, outputs, sources[is_used], weights[is_used] / weights.sum(1)[outputs]


SINGLE = (adaptive, 1, 1)  # The width of a sequence.


@lru_cache(maxsize=256)
def table(backend, tuple recipe, bint is_reversed):
    """The kernels' (starts, sources, weights) for recipe = (builder, size, ...), or those of its gradient."""
    count, outputs, sources, weights = recipe[0](*recipe[1:])
    if is_reversed:
        order = numpy.argsort(sources, kind="stable")
        count, outputs, sources, weights = recipe[1], sources[order], outputs[order], weights[order]
    starts = numpy.searchsorted(outputs, numpy.arange(count + 1))
    arrays = starts.astype("int64"), sources.astype("int64"), weights.astype("float64")
    return tuple([backend.memory.from_host(array) for array in arrays])
