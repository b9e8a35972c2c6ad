"""A vector for each node of a softmax tree: the sum of the rows on its path. Each path is a bag."""
cimport numpy as cnp
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu.memory cimport indices, length, new_indices
from pydl._core.topology cimport Topology

from pydl._core.cpu import bags

cnp.import_array()


def paths(Topology tree not None, ndarray nodes not None):
    """The rows on the path of each of `nodes`, and the bounds of each path among them."""
    cdef const int64_t* parents = indices(tree.parents)
    cdef ptrdiff_t i, count = 0
    cdef int64_t node
    cdef ndarray bounds = new_indices(length(nodes, 0) + 1)
    indices(bounds)[0] = 0
    for i in range(length(nodes, 0)):
        node = indices(nodes)[i]
        while node > 0:
            node, count = parents[node], count + 1
        indices(bounds)[i + 1] = count
    cdef ndarray rows = new_indices(count)
    for i in range(length(nodes, 0)):
        node, count = indices(nodes)[i], indices(bounds)[i]
        while node > 0:
            indices(rows)[count] = node - 1
            node, count = parents[node], count + 1
    return rows, bounds


def backward(rows, bounds, grad):
    """The distinct rows, ascending, and for each the sum of `grad` (paths, width) over the paths that it is on."""
    distinct, positions, starts = bags.group(rows)
    return distinct, bags.sums(grad, bags.owners(bounds, positions), starts, None)
