"""The bookkeeping of a backward pass."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from pydl._core.autograd.accumulator cimport new_accumulator
from pydl._core.autograd.graph cimport plainly_fits
from pydl._core.tensor.tensor cimport Tensor, Version, shape_of

from pydl._core.autograd.graph import ancestry, inputs_of
from pydl.errors import AutogradError

cnp.import_array()

cdef size_t passes_made = 0
cdef Py_ssize_t FLOOR = 32  # Nones under a stack. A short list would be reallocated at every push and pop.


cdef GradAccumulator accumulator_for(Node inbox, Edge edge):
    if inbox.pending_grad is None:
        inbox.pending_grad = [None] * inbox.output_count if inbox.has_several_outputs else new_accumulator(edge)
    if not inbox.has_several_outputs:
        return <GradAccumulator>inbox.pending_grad
    cdef list totals = <list>inbox.pending_grad
    if totals[edge.port] is None:
        totals[edge.port] = new_accumulator(edge)
    return <GradAccumulator>totals[edge.port]


cdef int check_runnable(Node node, bint creates_graph=False) except -1:
    if node.rule is None:
        raise AutogradError(
            f"backward: what {node.name} saved was freed by an earlier backward(). Pass retain_graph=True to that "
            "call, or detach() what you carry from one step to the next, such as a recurrent state."
        )
    for guard in node.guards[:node.guard_count]:
        if <int>(<Version>guard.version).count != guard.count and (guard.is_strict or creates_graph):
            raise AutogradError(
                f"backward: {node.name} needs a tensor of shape {(<object>guard.array).shape} that has since been "
                "modified by an inplace operation. Use the out-of-place form, or clone() the tensor first."
            )
    return 0


cdef int check_unchanged(Node user, Tensor leaf, Edge edge) except -1:
    if plainly_fits(edge, leaf.array):
        return 0
    if shape_of(leaf) != edge.shape or leaf.dtype is not edge.dtype or leaf.backend is not edge.backend:
        raise AutogradError(
            f"backward: a {edge.dtype} tensor of shape {edge.shape} was given other data after {user.name} "
            "had used it. Run the forward pass again."
        )
    return 0


cdef Node new_inbox(Schedule schedule, source):
    if type(source) is Node and (<Node>source).pass_number == 0:
        (<Node>source).pass_number, (<Node>source).senders = schedule.number, 0
        return <Node>source
    cdef Node inbox = Node.__new__(Node)
    if type(source) is Node:
        inbox.output_count, inbox.has_several_outputs = (<Node>source).output_count, (<Node>source).has_several_outputs
    schedule.inboxes[source] = inbox
    return inbox


@cython.final
cdef class Schedule:
    def __cinit__(self):
        global passes_made
        self.number = passes_made = passes_made + 1
        self.ready, self.inboxes = [None] * FLOOR, {}

    cdef int restrict_to(self, Node root, list targets) except -1:
        self.wanted, self.useful = {source: {} for source, _ in targets}, set()
        for source, port in targets:
            self.wanted[source][port] = None
        earliest = min([(<Node>source).number if type(source) is Node else 0 for source in self.wanted])
        for node in ancestry(root, earliest):
            if any([self.follows(source) for source, _ in filter(None, inputs_of(node))]):
                self.useful.add(node)
        return 0

    cdef bint count_senders(self, Node root) except -1:
        cdef Node node, inbox
        cdef bint runs_user_code = False
        cdef list unvisited = [None] * FLOOR + [root]
        while (node := <Node>unvisited.pop()) is not None:
            runs_user_code |= node.hooks is not None
            if not self.runs(node):
                continue
            check_runnable(node)
            runs_user_code |= node.rule.is_users
            for link in node.links[:node.link_count]:
                if link.source == NULL or not self.follows(<object>link.source):
                    continue
                source = <object>link.source
                inbox = None if type(source) is Node and (<Node>source).pass_number == 0 else self.inbox_of(source)
                if inbox is None:
                    inbox = new_inbox(self, source)
                    if type(source) is Node:
                        unvisited.append(source)
                if type(source) is not Node:
                    check_unchanged(node, <Tensor>source, <Edge>link.edge)
                inbox.senders += 1
        return runs_user_code

    cdef object take_pending(self, Node node):
        cdef Node inbox = node if node.pass_number == self.number else self.inboxes.pop(node)
        pending, inbox.pending_grad, inbox.pass_number = inbox.pending_grad, None, 0
        return pending

    cdef object wanted_part(self, Node node):
        """The `reads_only` of the first input's rule, if nobody else has a part in its gradient or asks to see it."""
        cdef PyObject* source = node.links[0].source
        if source == NULL or type(<object>source) is not Node or (<Node>source).rule is None or self.wanted is not None:
            return None
        if (<Node>source).rule.reads_only is None:
            return None
        cdef Node inbox = self.inbox_of(<object>source)
        return (<Node>source).rule.reads_only if inbox.senders == 1 and inbox.pending_grad is None else None

    cdef list reached_leaves(self):
        cdef list reached = []
        for leaf, inbox in self.inboxes.items():
            if (<Node>inbox).pending_grad is not None and (<Tensor>leaf).requires_grad:
                (<GradAccumulator>(<Node>inbox).pending_grad).settle()
                reached.append((leaf, (<Node>inbox).pending_grad))
        return reached

    cdef int abandon(self, Node root) except -1:
        for node in ancestry(root):
            if (<Node>node).pass_number == self.number:
                self.take_pending(node)
        return 0
