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
