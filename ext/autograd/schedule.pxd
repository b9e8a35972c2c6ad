cimport cython

from pydl._core.autograd.accumulator cimport GradAccumulator
from pydl._core.autograd.graph cimport Edge, Node


# Which nodes one backward pass visits, and where their gradients wait until then.
@cython.final
cdef class Schedule:
    cdef size_t number
    cdef list ready  # The nodes whose gradients are complete, on top of Nones.
    # A node is its own inbox, unless another pass is using it. For those, and for leaves, a blank Node stands in.
    cdef dict inboxes
    # If only some gradients are wanted: a GradAccumulator or None by source and port, and the nodes that lead to one.
    cdef dict wanted
    cdef set useful

    cdef inline bint follows(self, source) except -1:
        return self.wanted is None or source in self.wanted or source in self.useful

    cdef inline bint runs(self, Node node) except -1:
        return self.useful is None or node in self.useful

    cdef inline Node inbox_of(self, source):
        cdef bint is_own = type(source) is Node and (<Node>source).pass_number == self.number
        return <Node>source if is_own else <Node>self.inboxes.get(source)

    cdef int restrict_to(self, Node root, list targets) except -1
    # Any graph that cannot run is refused here, untouched. Returns whether a node has hooks or a user's rule.
    cdef bint count_senders(self, Node root) except -1
    cdef object take_pending(self, Node node)
    cdef object wanted_part(self, Node node)
    cdef list reached_leaves(self)
    cdef int abandon(self, Node root) except -1


cdef GradAccumulator accumulator_for(Node inbox, Edge edge)
cdef int check_runnable(Node node, bint creates_graph=*) except -1
