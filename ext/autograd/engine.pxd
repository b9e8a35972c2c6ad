cimport cython

from pydl._core.autograd.accumulator cimport GradAccumulator
from pydl._core.autograd.graph cimport Hooks, Node
from pydl._core.autograd.rule cimport Context
from pydl._core.autograd.schedule cimport Schedule


@cython.final
cdef class BackwardPass:
    cdef Schedule schedule
    cdef Context context
    cdef bint retain_graph
    cdef list retained  # (Tensor, GradAccumulator) for each result that keeps its gradient.

    # Run every rule once, each after all that feed it. Returns (leaf, GradAccumulator) for each leaf that was reached.
    cdef list run(self, Node root, list seeds)
    cdef int visit(self, Node node) except -1
    cdef int deliver(self, Node node, object grads, bint are_owned) except -1
    cdef int show(self, source, Py_ssize_t port, Hooks hooks, GradAccumulator total) except -1
