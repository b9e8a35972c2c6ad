"""The nodes and edges that autograd.pyx records and engine.pyx follows."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.object cimport PyTypeObject, traverseproc, visitproc
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.string cimport memcpy

from pydl._core.tensor.tensor cimport shape_of, version_of

cnp.import_array()


cdef enum:
    RECENT_EDGES = 1024

cdef Py_ssize_t nodes_made = 0
cdef list recent_edges = [None] * RECENT_EDGES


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
        for index in range(self.link_count):
            Py_XDECREF(self.links[index].source)
            Py_XDECREF(self.links[index].edge)
        if self.links != self.few_links:
            PyMem_Free(self.links)
        self.drop_guards()

    cdef int guard(self, Tensor saved) except -1:
        self.reads_tensors = True
        if saved is None:
            return 0
        cdef Version version = version_of(saved)
        cdef Guard* more
        if self.guard_count == 0:
            self.guards = self.few_guards
        elif self.guard_count >= FEW_GUARDS:
            more = NULL if self.guard_count == FEW_GUARDS else self.guards
            more = <Guard*>PyMem_Realloc(more, (self.guard_count + 1) * sizeof(Guard))
            if more == NULL:
                raise MemoryError()
            if self.guard_count == FEW_GUARDS:
                memcpy(more, self.few_guards, sizeof(self.few_guards))
            self.guards = more
        self.guards[self.guard_count] = Guard(new_reference(version), version.count, new_reference(saved.array))
        self.guard_count += 1
        return 0

    cdef void drop_guards(self) noexcept:
        cdef Guard* guards = self.guards
        cdef int count = self.guard_count
        self.guards, self.guard_count = NULL, 0  # First, since freeing an array may run any code.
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
        self.on_gradient, self.after_accumulation = {}, {}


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


cdef Node new_node(str name, PyObject** inputs, Py_ssize_t count, object rule):
    global nodes_made
    cdef Node node = Node.__new__(Node)
    cdef Py_ssize_t index
    cdef Tensor tensor
    node.links = &node.few_links[0] if count <= FEW_LINKS else <Link*>PyMem_Calloc(count, sizeof(Link))
    if node.links == NULL:
        raise MemoryError()
    node.link_count = count
    for index in range(count):
        tensor = <Tensor>inputs[index]
        if tensor is not None and tensor.requires_grad:
            node.links[index].edge = new_reference(edge_to(tensor))
            node.links[index].source = new_reference(source_of(tensor))
    nodes_made += 1
    node.name, node.rule, node.number = name, rule, nodes_made
    return node


def inputs_of(Node node not None):
    """(source, Edge) for each input, or None if it needs no gradient."""
    return [
        None if link.source == NULL else (<object>link.source, <object>link.edge)
        for link in node.links[:node.link_count]
    ]


def ancestry(Node last not None):
    """`last` and every node that it depends on, in the order in which they were made."""
    cdef dict found = {last.number: last}
    cdef list unvisited = [last]
    while unvisited:
        for source, _ in filter(None, inputs_of(unvisited.pop())):
            if type(source) is Node and (<Node>source).number not in found:
                found[(<Node>source).number] = source
                unvisited.append(source)
    return [found[number] for number in sorted(found)]


def retained_grad(Node node not None, Py_ssize_t port):
    """The `.grad` of an output that has called retain_grad(), else None."""
    cdef Hooks hooks = None if node.hooks is None else node.hooks.get(port)
    return None if hooks is None or hooks.retainer is None else getattr(hooks.retainer(), "grad", None)
