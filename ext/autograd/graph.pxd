# What the graph is made of. Ops never see these: they record through record.pxd.
# A node holds its parts within itself, since making an object and visiting it cost as much as a small kernel.
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from pydl._core.autograd.rule cimport Rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.tensor.dtypes cimport dtype as DType
from pydl._core.tensor.tensor cimport Tensor, Version


cdef enum:
    FEW_DIMENSIONS = 4
    FEW_LINKS = 3
    FEW_GUARDS = 2
    RESULT = -1
    UNPLACED = -2


# What the gradient of one input must be like. It never changes, so inputs that are alike share one.
@cython.final
cdef class Edge:
    cdef readonly Py_ssize_t port  # Which output of its source the input is.
    cdef readonly tuple shape
    cdef readonly DType dtype
    cdef Backend backend
    cdef int ndim  # With `sizes`, the shape again, for speed. -1 unless it fits them and is that of a NumPy array.
    cdef cnp.npy_intp sizes[FEW_DIMENSIONS]


cdef inline bint plainly_fits(Edge edge, object array) noexcept:
    """Whether `array` has the edge's shape and dtype. False may also mean that this takes longer to tell."""
    if not cnp.PyArray_CheckExact(array) or cnp.PyArray_NDIM(<cnp.ndarray>array) != edge.ndim:
        return False
    for axis in range(edge.ndim):
        if cnp.PyArray_DIM(<cnp.ndarray>array, axis) != edge.sizes[axis]:
            return False
    return <void*>cnp.PyArray_DESCR(<cnp.ndarray>array) == <void*>edge.dtype.numpy


# One input of a node, which owns both references. They are NULL if the input needs no gradient.
cdef struct Link:
    PyObject* source  # The Node that made the input, or the leaf Tensor itself.
    PyObject* edge


# Memory that a rule reads, and how often it had been written to when the op ran. The node owns both references.
cdef struct Guard:
    PyObject* version
    PyObject* array
    int count  # Its low bits.
    short place  # Which input it is, or RESULT, or UNPLACED.
    char is_strict  # Otherwise it is read only under create_graph.


@cython.final
cdef class Node:
    cdef readonly str name
    cdef Link* links  # Points at `few_links` if those are enough.
    cdef Link few_links[FEW_LINKS]
    cdef int link_count, output_count, guard_count
    cdef int depth  # Of the longest chain of nodes that ends here.
    cdef readonly Py_ssize_t number  # Higher than that of every node made earlier.
    cdef Rule rule  # None once backward has freed it.
    cdef char reads_tensors, has_several_outputs  # Flags. With the second, the rule gets a list.
    cdef Guard* guards  # Points at `few_guards` if those are enough.
    cdef Guard few_guards[FEW_GUARDS]
    cdef dict hooks  # The Hooks of each output that has any.
    cdef public object origin  # Under detect_anomaly, the calls that led to the op.
    cdef Py_ssize_t hidden_at  # 0, or one more than its place among the nodes that the cycle collector does not see.

    # The engine's, during a backward pass.
    cdef size_t pass_number  # Or 0.
    cdef Py_ssize_t senders  # How many edges have yet to report.
    cdef object pending_grad  # None, a GradAccumulator, or for several outputs a list of those.

    cdef int guard(self, Tensor saved, int place, bint is_strict) except -1
    cdef void drop_guards(self) noexcept


# What users have asked to be done with the gradient of one tensor. Whatever else leads from a graph back to users'
# objects must hold one too.
@cython.final
cdef class Hooks:
    cdef readonly dict on_gradient
    cdef readonly dict after_accumulation
    cdef object retainer  # A weak reference to the tensor, if it is no leaf but keeps its `.grad`.


# `tensor` must require a gradient.
cdef object source_of(Tensor tensor)
cdef Edge edge_to(Tensor tensor)
cdef Hooks hooks_of(Tensor tensor)

# `inputs` and `reads` are Tensors or None. Views must have been brought up to date by is_tracked.
cdef Node node_after(str name, tuple inputs, Rule rule, tuple reads)
cdef int become_output(Tensor tensor, Node node) except -1
cdef int set_history(Tensor tensor, object node, Py_ssize_t port) except -1
