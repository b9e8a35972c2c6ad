"""The nodes and edges that record.pyx records and engine.pyx follows."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.object cimport PyTypeObject, traverseproc, visitproc
from cpython.ref cimport Py_INCREF, Py_XDECREF, _Py_REFCNT
from libc.string cimport memcpy

from pydl._core.buffer cimport Buffer, grown
from pydl._core.tensor.dtypes cimport FLOATING
from pydl._core.tensor.tensor cimport shape_of, version_of

import weakref

cnp.import_array()


cdef extern from "Python.h":
    void PyObject_GC_Track(void* container)
    void PyObject_GC_UnTrack(void* container)


cdef enum:
    RECENT_EDGES = 1024
    LONG_CHAIN = 2048
    SIDE_BRANCH = 64  # Nodes made so recently that they belong to the same step of the chain.
    MORE_GUARDS = 8

cdef Py_ssize_t nodes_made = 0
cdef list recent_edges = [None] * RECENT_EDGES

# A graph can be in a cycle only by way of Hooks. While there are none, the far part of a long chain is hidden from the
# cycle collector, which would otherwise take ten times as long as recording it.
cdef Buffer hidden
cdef Py_ssize_t hidden_count = 0, live_hooks = 0


cdef void hide(Node node) noexcept:
    global hidden_count
    if not grown(&hidden, (hidden_count + 1) * sizeof(PyObject*)):
        return
    PyObject_GC_UnTrack(<void*>node)
    (<PyObject**>hidden.start)[hidden_count] = <PyObject*>node
    hidden_count = node.hidden_at = hidden_count + 1
    for link in node.links[:node.link_count]:
        if link.source != NULL and type(<object>link.source) is Node and not (<Node>link.source).hidden_at:
            if nodes_made - (<Node>link.source).number < SIDE_BRANCH:
                hide(<Node>link.source)


cdef void unlist(Py_ssize_t hidden_at) noexcept:
    global hidden_count
    hidden_count -= 1
    cdef PyObject* last = (<PyObject**>hidden.start)[hidden_count]
    (<PyObject**>hidden.start)[hidden_at - 1], (<Node>last).hidden_at = last, hidden_at


cdef void reveal_all() noexcept:
    global hidden_count
    for index in range(hidden_count):
        node = (<PyObject**>hidden.start)[index]
        (<Node>node).hidden_at = 0
        if _Py_REFCNT(node) > 0:  # Otherwise it is being freed.
            PyObject_GC_Track(node)
    hidden_count = 0


@cython.final
@cython.no_gc
cdef class Edge:
    pass


@cython.final
@cython.freelist(4096)
@cython.trashcan(True)  # Freeing a long chain must not overflow the stack.
cdef class Node:
    """One recorded op: a tensor's `grad_fn`."""

    def __dealloc__(self):
        if self.hidden_at:
            unlist(self.hidden_at)
        for index in range(self.link_count):
            Py_XDECREF(self.links[index].source)
            Py_XDECREF(self.links[index].edge)
        if self.links != self.few_links:
            PyMem_Free(self.links)
        self.drop_guards()

    cdef int guard(self, Tensor saved, int place, bint is_strict) except -1:
        cdef Version version = version_of(saved)
        cdef int count = self.guard_count
        cdef Guard* more
        if count == FEW_GUARDS or (count > 0 and count % MORE_GUARDS == 0):
            more = NULL if count == FEW_GUARDS else self.guards
            more = <Guard*>PyMem_Realloc(more, (count // MORE_GUARDS + 1) * MORE_GUARDS * sizeof(Guard))
            if more == NULL:
                raise MemoryError()
            if count == FEW_GUARDS:
                memcpy(more, self.few_guards, sizeof(self.few_guards))
            self.guards = more
        self.guards[count] = Guard(new_reference(version), new_reference(saved.array), version.count, place, is_strict)
        self.guard_count, self.reads_tensors = count + 1, True
        return 0

    cdef void drop_guards(self) noexcept:
        cdef Guard* guards = self.guards
        cdef int count = self.guard_count
        self.guards, self.guard_count = &self.few_guards[0], 0  # First, since freeing an array may run any code.
        for index in range(count):
            Py_XDECREF(guards[index].version)
            Py_XDECREF(guards[index].array)
        if count > FEW_GUARDS:
            PyMem_Free(guards)

    def __repr__(self):
        return f"<{self.name}>"


cdef traverseproc visit_members = (<PyTypeObject*>Node).tp_traverse


cdef int visit_node(PyObject* node, visitproc visit, void* argument) except -1:
    """Show the cycle collector the links too. It need not clear them: alone, they cannot form a cycle."""
    for index in range((<Node>node).link_count):
        source = (<Node>node).links[index].source
        status = 0 if source == NULL else visit(source, argument)
        if status != 0:
            return status
    return visit_members(node, visit, argument)


(<PyTypeObject*>Node).tp_traverse = visit_node


@cython.final
cdef class Hooks:
    def __cinit__(self):
        global live_hooks
        live_hooks += 1
        reveal_all()
        self.on_gradient, self.after_accumulation = {}, {}

    def __dealloc__(self):
        global live_hooks
        live_hooks -= 1


cdef object source_of(Tensor tensor):
    return tensor if tensor.node is None else tensor.node


cdef Edge new_edge(Tensor tensor, Py_ssize_t port):
    cdef Edge edge = Edge.__new__(Edge)
    edge.port, edge.shape, edge.dtype, edge.backend = port, shape_of(tensor), tensor.dtype, tensor.backend
    edge.ndim = len(edge.shape) if cnp.PyArray_CheckExact(tensor.array) and len(edge.shape) <= FEW_DIMENSIONS else -1
    for axis in range(edge.ndim):
        edge.sizes[axis] = edge.shape[axis]
    return edge


cdef inline bint is_of_kind(Edge edge, Tensor tensor) noexcept:
    return edge.dtype is tensor.dtype and edge.backend is tensor.backend


@cython.boundscheck(False)
cdef Edge edge_to(Tensor tensor):
    cdef Py_ssize_t port = 0 if tensor.node is None else tensor.port
    cdef tuple shape = shape_of(tensor)
    cdef size_t mixed = (<size_t><void*>shape + <size_t><void*>tensor.dtype + port) * 0x9E3779B97F4A7C15ULL
    cdef size_t slot = (mixed >> 40) % RECENT_EDGES
    cdef Edge edge = <Edge>recent_edges[slot]
    if edge is None or edge.shape is not shape or edge.port != port or not is_of_kind(edge, tensor):
        edge = recent_edges[slot] = new_edge(tensor, port)
    return edge


cdef Hooks hooks_of(Tensor tensor):
    cdef Node node = tensor.node
    if node is None:
        if tensor.hooks is None:
            tensor.hooks = Hooks()
        return tensor.hooks
    if node.hooks is None:
        node.hooks = {}
    return node.hooks.setdefault(tensor.port, Hooks())


cdef inline PyObject* new_reference(object item) noexcept:
    Py_INCREF(item)
    return <PyObject*>item


@cython.boundscheck(False)
cdef Node node_after(str name, tuple inputs, Rule rule, tuple reads):
    global nodes_made
    cdef Node node = Node.__new__(Node)
    cdef Py_ssize_t index, count = len(inputs)
    cdef Tensor tensor
    node.links = &node.few_links[0] if count <= FEW_LINKS else <Link*>PyMem_Calloc(count, sizeof(Link))
    if node.links == NULL:
        raise MemoryError()
    node.link_count, node.guards = count, &node.few_guards[0]
    for index in range(count):
        tensor = <Tensor>inputs[index]
        if tensor is not None and tensor.requires_grad:
            node.links[index].edge = new_reference(edge_to(tensor))
            node.links[index].source = new_reference(source_of(tensor))
            if tensor.node is not None:
                node.depth = max(node.depth, min((<Node>tensor.node).depth + 1, <int>LONG_CHAIN))
    nodes_made += 1
    node.name, node.rule, node.number = name, rule, nodes_made
    if reads is not None:
        node.reads_tensors |= len(reads) > 0
        for index in range(len(reads)):
            tensor = reads[index]
            if tensor is not None:
                node.guard(tensor, index if index < count and inputs[index] is tensor else <int>UNPLACED, True)
    for index in range(count if rule.keeps_inputs else 0):
        if inputs[index] is not None and (index >= len(reads) or reads[index] is not inputs[index]):
            node.guard(<Tensor>inputs[index], index, False)
    if node.depth == LONG_CHAIN and live_hooks == 0:
        hide(node)
    return node


cdef int set_history(Tensor tensor, object node, Py_ssize_t port) except -1:
    tensor.node, tensor.port = node, port
    if tensor.retains_grad and node is not None:
        hooks_of(tensor).retainer = weakref.ref(tensor)
    return 0


cdef int become_output(Tensor tensor, Node node) except -1:
    node.output_count += 1
    if tensor.dtype.kind != FLOATING:
        return 0
    tensor.requires_grad = True
    return set_history(tensor, node, node.output_count - 1)


def node_count():
    return nodes_made


def inputs_of(Node node not None):
    """(source, Edge) for each input, or None if it needs no gradient."""
    return [
        None if link.source == NULL else (<object>link.source, <object>link.edge)
        for link in node.links[:node.link_count]
    ]


def ancestry(Node last not None, Py_ssize_t earliest=0):
    """`last` and the nodes that it depends on, from the number `earliest` on, in the order in which they were made."""
    cdef dict found = {last.number: last}
    cdef list unvisited = [last]
    while unvisited:
        for source, _ in filter(None, inputs_of(unvisited.pop())):
            if type(source) is Node and (<Node>source).number >= earliest and (<Node>source).number not in found:
                found[(<Node>source).number] = source
                unvisited.append(source)
    return [found[number] for number in sorted(found)]


def retained_grad(Node node not None, Py_ssize_t port):
    """The `.grad` of an output that has called retain_grad(), else None."""
    cdef Hooks hooks = None if node.hooks is None else node.hooks.get(port)
    return None if hooks is None or hooks.retainer is None else getattr(hooks.retainer(), "grad", None)
