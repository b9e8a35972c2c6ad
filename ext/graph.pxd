# What the graph is made of. Ops never see these: they record through autograd.pxd.
# The cycle collector's visits can cost a quarter of a small op's time, so it is shown only what could be in a cycle.
cimport cython
from cpython.object cimport PyObject

from pydl._core.device cimport Backend
from pydl._core.dtypes cimport dtype as DType
from pydl._core.tensor cimport Tensor, Version


# What the gradient of one input must be like. It never changes, so inputs that are alike share one.
@cython.final
cdef class Edge:
    cdef readonly Py_ssize_t port  # Which output of its source the input is.
    cdef readonly tuple shape
    cdef readonly DType dtype
    cdef Backend backend


# One input of a node, which owns both references. They are NULL if the input needs no gradient.
cdef struct Link:
    PyObject* source  # The Node that made the input, or the leaf Tensor itself.
    PyObject* edge


cdef enum:
    FEW_LINKS = 3


# Memory that a rule reads, and how often it had been written to when the op ran.
@cython.final
cdef class Guard:
    cdef Version version
    cdef Py_ssize_t count
    cdef object array
    cdef Guard next


@cython.final
cdef class Node:
    cdef readonly str name
    cdef Link* links  # Points at `few_links` if those are enough.
    cdef Py_ssize_t link_count
    cdef Link few_links[FEW_LINKS]
    cdef Py_ssize_t number  # Higher than that of every node made earlier.
    cdef Py_ssize_t output_count
    cdef object rule  # None once backward has freed it.
    cdef bint reads_tensors
    cdef Guard guards
    cdef dict hooks  # The Hooks of each output that has any.
    cdef object inbox  # The engine's, during a backward pass.
    cdef object origin  # Under detect_anomaly, the calls that led to the op.

    cdef int guard(self, Tensor saved) except -1


# What users have asked to be done with the gradient of one tensor.
@cython.final
cdef class Hooks:
    cdef readonly dict on_gradient
    cdef readonly dict after_accumulation
    cdef object retainer  # A weak reference to the tensor, if it is no leaf but keeps its `.grad`.


# `tensor` must require a gradient.
cdef object source_of(Tensor tensor)
cdef Edge edge_to(Tensor tensor)
cdef Hooks hooks_of(Tensor tensor)

# `inputs` are Tensors or None. Those that are views must have been brought up to date by is_tracked.
cdef Node new_node(str name, tuple inputs, object rule)
