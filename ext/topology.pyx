"""A validated, immutable tree: the only form in which the kernels accept one."""
cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

import numpy

from pydl.errors import ArgumentError, IndexRangeError

cnp.import_array()

# The id of an inner node that cannot be a target.
UNNAMED = -2 ** 63


cdef ndarray frozen(values):
    # Backed by bytes, so that not even its flags can make it writable again.
    return numpy.frombuffer(numpy.asarray(values, numpy.int64).tobytes(), numpy.int64)


cdef Py_ssize_t position_in(const int64_t* ascending, Py_ssize_t count, int64_t value) noexcept:
    """Where `value` is; some other valid position if it is nowhere."""
    if 0 <= value < count and ascending[value] == value:
        return value
    return count_below(ascending, count - 1, value)


@cython.final
cdef class Topology:
    """Built from each node's number of children and its id, both in breadth-first order."""

    def __cinit__(self, fan_outs, ids):
        fan_outs, ids = numpy.asarray(fan_outs), numpy.asarray(ids)
        if fan_outs.dtype.kind != "i" or ids.dtype.kind != "i" or fan_outs.ndim != 1 or fan_outs.shape != ids.shape:
            raise ArgumentError(
                "A tree's fan-outs and ids must be integer vectors of one length, but they are "
                f"{fan_outs.dtype} {fan_outs.shape} and {ids.dtype} {ids.shape}."
            )
        self.fan_outs, self.ids = frozen(fan_outs), frozen(ids)
        self.link_nodes()
        self.measure_nodes()
        self.index_ids()

    cdef link_nodes(self):
        fan_outs, count = self.fan_outs, len(self.fan_outs)
        if count < 2:
            raise ArgumentError("A tree needs at least one class below its root.")
        if fan_outs.min() < 0 or fan_outs.max() >= count or fan_outs.sum() != count - 1:
            raise ArgumentError(f"The fan-outs of a tree with {count} nodes must be counts that add up to {count - 1}.")
        self.first_children = frozen(numpy.cumsum(fan_outs) - fan_outs + 1)
        self.parents = frozen(numpy.concatenate([[-1], numpy.repeat(numpy.arange(count), fan_outs)]))
        strays = numpy.flatnonzero(self.parents >= numpy.arange(count))
        if len(strays):
            raise ArgumentError(f"The tree's fan-outs leave node {strays[0]} unreachable from the root.")

    cdef measure_nodes(self):
        self.max_fan_out = self.fan_outs.max()
        cdef ndarray sizes = (self.fan_outs == 0).astype(numpy.float64)
        cdef double* below = <double*>cnp.PyArray_DATA(sizes)
        cdef int64_t* parents = <int64_t*>cnp.PyArray_DATA(self.parents)
        cdef int64_t node
        for node in range(len(sizes) - 1, 0, -1):
            below[parents[node]] += below[node]
        self.log_sizes = numpy.log(sizes)
        node = len(sizes) - 1
        self.depth = 0
        while node > 0:
            node = parents[node]
            self.depth += 1

    cdef index_ids(self):
        is_leaf = self.fan_outs == 0
        if (self.ids[is_leaf] == UNNAMED).any():
            raise ArgumentError("Every leaf of a tree needs an id.")
        named = numpy.flatnonzero(self.ids != UNNAMED)
        self.sorted_nodes = frozen(named[numpy.argsort(self.ids[named])])
        self.sorted_ids = frozen(self.ids[self.sorted_nodes])
        repeats = self.sorted_ids[1:][self.sorted_ids[1:] == self.sorted_ids[:-1]]
        if len(repeats):
            raise ArgumentError(f"The id {repeats[0]} is in the tree more than once.")
        self.leaves = frozen(self.sorted_nodes[is_leaf[self.sorted_nodes]])
        self.classes = frozen(self.ids[self.leaves])

    def nodes_of(self, str op, str noun, ndarray ids not None, int64_t ignored, bint only_classes):
        """The node of each of `ids`, which are contiguous int64. An ignored one gets the root, whose path is empty."""
        cdef ndarray nodes = cnp.PyArray_EMPTY(1, [cnp.PyArray_SIZE(ids)], cnp.NPY_INT64, 0)
        cdef const int64_t* wanted = <int64_t*>cnp.PyArray_DATA(ids)
        cdef ndarray allowed = self.classes if only_classes else self.sorted_ids
        cdef const int64_t* known = <int64_t*>cnp.PyArray_DATA(allowed)
        cdef const int64_t* their_nodes = <int64_t*>cnp.PyArray_DATA(self.leaves if only_classes else self.sorted_nodes)
        cdef int64_t* found = <int64_t*>cnp.PyArray_DATA(nodes)
        cdef Py_ssize_t i, slot, count = cnp.PyArray_SIZE(allowed)
        for i in range(cnp.PyArray_SIZE(ids)):
            if wanted[i] == ignored:
                found[i] = 0
                continue
            slot = position_in(known, count, wanted[i])
            if known[slot] != wanted[i]:
                raise IndexRangeError(self.stray_message(op, noun, only_classes).format(wanted[i]))
            found[i] = their_nodes[slot]
        return nodes

    def stray_message(self, str op, str noun, bint only_classes):
        """The error for an id that is not in the tree, with {} in the id's place."""
        ids, kind = (self.classes, "classes") if only_classes else (self.sorted_ids, "ids")
        return f"{op}: the {noun} {{}} is not in the tree, whose {len(ids)} {kind} run from {ids[0]} to {ids[-1]}."

    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        return Topology, (self.fan_outs, self.ids)
