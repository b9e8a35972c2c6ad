"""The trainer's bookkeeping. A step's kernels push it out of the processor's caches, where Python is slowest."""
cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, signbit

from pydl._core.tensor.tensor cimport Tensor, shape_of

from pydl._core.ops._shared.empty_means import listener
from pydl._core.ops.creation import from_numpy
from pydl.errors import ArgumentError

cnp.import_array()

cdef tuple LOSS_ONLY = ("loss",)


@cython.final
cdef class Outcome:
    """What some examples gave. `scalars` are their weight and then a value for each name, perhaps still on a device."""

    cdef public object names  # "loss" comes first.
    cdef public object scalars
    cdef public object state  # For the next batch; None if nothing is carried.
    cdef public object counts  # What each mean in the loss divided by.
    cdef public object penalty  # What the hidden penalties added to the loss.

    def __init__(self, names, scalars, state, counts=()):
        self.names, self.scalars, self.state, self.counts, self.penalty = names, scalars, state, counts, 0.0

    def weight(self, numbers):
        """Given the values of `scalars`. It is 0 if the loss is nothing but means over no targets.

        A monitor that is such a mean loses its name.
        """
        cdef Py_ssize_t at
        for at in range(1, len(self.names)):
            if numbers[at + 1] == 0 and signbit(<double>numbers[at + 1]) and not all(self.counts):
                self.names = (*self.names[:at], None, *self.names[at + 1:])
        if not 0 <= <double>numbers[0] < INFINITY:
            raise ArgumentError(f'Trainer: a batch\'s "weight" must be finite and not negative, not {numbers[0]}.')
        return 0 if numbers[1] == 0 and self.counts and not any(self.counts) else numbers[0]


def as_arguments(batch):
    """The items of a batch, with tensors in place of arrays."""
    items = batch if isinstance(batch, (tuple, list)) else (batch,)
    for item in items:
        if cnp.PyArray_Check(item):
            return [from_numpy(each) if cnp.PyArray_Check(each) else each for each in items]
    return items


def call_loss(function, model, items, state, bint may_be_plain):
    """What the loss returned, the counts of its means, and its Outcome if that takes no more than a look.

    That is so if it is a bare loss, and the first of `items` is a tensor with a row for each example.
    """
    outer = listener.counts
    counts = listener.counts = []
    try:
        returned = function(model, *items) if state is None else function(model, *items, state=state)
    finally:
        listener.counts = outer
    if not may_be_plain or type(returned) is not Tensor or shape_of(<Tensor>returned) or not items:
        return returned, counts, None
    first = items[0]
    cdef tuple shape = shape_of(<Tensor>first) if type(first) is Tensor else ()
    return returned, counts, Outcome(LOSS_ONLY, [shape[0], returned], None, counts) if shape else None


@cython.final
cdef class Means:
    """The mean of each value over batches, weighted so that it does not depend on how they were cut."""

    cdef dict sums

    def __cinit__(self, totals=None):
        self.sums = dict(totals or ())

    def add(self, names, list numbers not None):
        """`numbers` are the weight, and then a value for each name."""
        cdef double weight = numbers[0]
        cdef Py_ssize_t position
        for position, name in enumerate(names, 1):
            if name is None:
                continue
            total = self.sums.get(name)
            if total is None:
                total = self.sums[name] = [0.0, 0.0]
            total[0] += <double>numbers[position] * weight
            total[1] += weight

    def totals(self):
        """For each name, the weighted sum and the sum of weights."""
        return self.sums

    @property
    def weight(self):
        return self.sums.get("loss", (0, 0))[1]

    def values(self):
        return {name: total / weight for name, (total, weight) in self.sums.items()}

    def __reduce__(self):
        return Means, (self.sums,)
