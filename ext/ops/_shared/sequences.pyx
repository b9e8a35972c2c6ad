"""Schedules: the order in which a recurrent layer takes the rows of a padded or packed batch."""
cimport cython

from pydl._core.tensor.tensor cimport Tensor

import numpy

from pydl._core.dispatch.op import helper
from pydl.errors import ArgumentError, DTypeError, ShapeError

cdef object INDEX = numpy.dtype(numpy.int64), NO_STEPS = numpy.empty(0, INDEX)


@cython.final
cdef class Schedule:
    def __cinit__(self):
        self.batch_sizes = NO_STEPS


cdef object integer_vector(str op, str name, values):
    try:
        array = numpy.array(values.numpy(force=True) if isinstance(values, Tensor) else values)
    except ValueError:
        raise ShapeError(f"{op}: `{name}` must be a vector, not {values!r:.60}.") from None
    if array.size and array.dtype.kind not in "iu":
        raise DTypeError(f"{op}: `{name}` must hold integers, not {array.dtype}.")
    if array.ndim != 1:
        raise ShapeError(f"{op}: `{name}` must be a vector, but it has shape {array.shape}.")
    return array.astype(numpy.int64)


@helper
def padded_schedule(str op, Py_ssize_t steps, Py_ssize_t batch, lengths, bint batch_first):
    """For an input of `steps` x `batch` rows, of which sequence i uses lengths[i]. Without `lengths`, all."""
    cdef Schedule schedule = Schedule()
    schedule.batch, schedule.input_rows = batch, steps * batch
    if lengths is None and not batch_first:
        schedule.batch_sizes = numpy.empty(steps if batch else 0, INDEX)
        schedule.batch_sizes.fill(batch)  # Quicker than numpy.full.
        return schedule
    lengths = numpy.full(batch, steps) if lengths is None else integer_vector(op, "lengths", lengths)
    if len(lengths) != batch:
        raise ShapeError(f"{op}: `lengths` has {len(lengths)} entries, but the input has {batch} sequences.")
    strays = lengths[(lengths < 0) | (lengths > steps)]
    if len(strays):
        raise ArgumentError(f"{op}: the length {strays[0]} is not between 0 and the input's {steps} steps.")
    order = numpy.argsort(-lengths, kind="stable")
    is_running = numpy.arange(lengths.max(initial=0))[:, None] < lengths[order]
    times, ranks = numpy.nonzero(is_running)
    schedule.batch_sizes = is_running.sum(1, numpy.int64)
    schedule.rows = order[ranks] * steps + times if batch_first else times * batch + order[ranks]
    schedule.order = order if (numpy.diff(lengths) > 0).any() else None
    return schedule


@helper
def packed_schedule(str op, Py_ssize_t rows, batch_sizes, sorted_indices):
    """For the `rows` rows of a PackedSequence. `sorted_indices` may list empty sequences beyond batch_sizes[0]."""
    cdef Schedule schedule = Schedule()
    sizes = schedule.batch_sizes = integer_vector(op, "batch_sizes", batch_sizes)
    if ((sizes < 1) | (sizes > rows)).any() or (numpy.diff(sizes) > 0).any() or sizes.sum() != rows:
        raise ShapeError(f"{op}: `batch_sizes` must be positive, never rise, and add up to the data's {rows} rows.")
    schedule.batch, schedule.input_rows = sizes.max(initial=0), rows
    if sorted_indices is not None:
        order = schedule.order = integer_vector(op, "sorted_indices", sorted_indices)
        if len(order) < schedule.batch or (numpy.sort(order) != numpy.arange(len(order))).any():
            raise ArgumentError(f"{op}: `sorted_indices` must be a permutation of the batch's positions.")
        schedule.batch = len(order)
    return schedule
