cimport cython
from libc.stdint cimport int64_t
from numpy cimport ndarray


@cython.final
cdef class Topology:
    # Nodes are numbered breadth first from the root, 0, so siblings are consecutive and follow their parent.
    # Node i > 0 owns row i - 1 of a layer's weights. Every array is contiguous, and a public one read-only int64.
    cdef readonly ndarray fan_outs  # (nodes,)
    cdef readonly ndarray ids  # (nodes,): the user's id of each node, or UNNAMED
    cdef readonly ndarray parents  # (nodes,): -1 for the root
    cdef readonly ndarray first_children  # (nodes,)
    cdef readonly ndarray classes  # (leaves,): the leaves' ids, ascending
    cdef readonly ndarray leaves  # (leaves,): the node of each class
    cdef readonly Py_ssize_t depth, max_fan_out
    cdef ndarray sorted_ids, sorted_nodes
    cdef ndarray log_sizes  # (nodes,) float64: the log of the number of classes at or below each node

    cdef link_nodes(self)
    cdef measure_nodes(self)
    cdef index_ids(self)


cdef inline Py_ssize_t count_below(const int64_t* ascending, Py_ssize_t size, int64_t value) noexcept nogil:
    cdef Py_ssize_t middle, low = 0
    while low < size:
        middle = (low + size) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            size = middle
    return low
