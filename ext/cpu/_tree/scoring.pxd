cimport cython
from libc.stdint cimport int64_t

from pydl._core.cpu._int8.matrix cimport Int8Kernels, Int8Product
from pydl._core.cpu._runtime.native cimport Kernels, Product


cdef struct Scorer:
    const Kernels* kernels
    Product root  # x @ weight.T + bias for the root's children; other nodes move b and bias along.
    const Int8Kernels* int8_kernels  # NULL, unless the weights are in `int8` and not in `root`.
    Int8Product int8
    const int64_t* fan_outs
    const int64_t* first_children
    const int64_t* ids
    ptrdiff_t tasks, max_fan_out
    char* logits  # (tasks, max_fan_out)
    const int64_t* excluded  # A row of nodes for each example, ascending. The root is padding.
    ptrdiff_t excluded_count, excluded_stride


@cython.final
cdef class Scoring:
    cdef Scorer scorer
    cdef double cost
    cdef tuple arrays  # What `scorer` points into.


# log p(child | node) for the node's children, valid until this task's next call.
cdef char* children_log_probs(
    const Scorer* scorer, ptrdiff_t task, ptrdiff_t example, int64_t node, void* scratch
) noexcept nogil


cdef struct Nodes:
    const int64_t* start
    const int64_t* end


# The example's excluded nodes from `first` on, which is not the root.
cdef Nodes excluded_from(const Scorer* scorer, ptrdiff_t example, int64_t first) noexcept nogil


cdef inline ptrdiff_t first_example(const Scorer* scorer, ptrdiff_t task) noexcept nogil:
    return task * scorer.root.m // scorer.tasks
