"""The backward pass: iterative, linear in the size of the graph, and free of shared state until its last step."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS

from pydl._core.autograd.accumulator cimport Total, new_total
from pydl._core.autograd.graph cimport Edge, Hooks, Link, Node, edge_to, new_node, plainly_fits, source_of
from pydl._core.autograd.record cimport ColumnProduct, RowSums, check_grad, is_tracked
from pydl._core.autograd.rule cimport Rule
from pydl._core.dispatch.observers cimport is_watching
from pydl._core.tensor.sparse_rows cimport SparseRows, merge
from pydl._core.tensor.tensor cimport Tensor, Version, array_as, mark_written, shape_of

import os
from threading import RLock

import numpy

from pydl._core.autograd.graph import ancestry, inputs_of
from pydl._core.autograd.record import gradient_on, swap_grad_mode
from pydl._core.dispatch import observers as watching
from pydl._core.tensor.tensor import method
from pydl.errors import AutogradError, DTypeError, ShapeError, UnsupportedError, kind_of

cnp.import_array()

# Kernels release the GIL, so two threads could otherwise add to one `.grad` at once.
cdef object leaf_lock = RLock()
os.register_at_fork(before=leaf_lock.acquire, after_in_parent=leaf_lock.release, after_in_child=leaf_lock.release)

cdef size_t sweeps_made = 0


cdef Total total_for(Node inbox, Edge edge):
    if inbox.output_count <= 1:
        if inbox.mail is None:
            inbox.mail = new_total(edge)
        return <Total>inbox.mail
    if inbox.mail is None:
        inbox.mail = [None] * inbox.output_count
    cdef list totals = <list>inbox.mail
    if totals[edge.port] is None:
        totals[edge.port] = new_total(edge)
    return <Total>totals[edge.port]


cdef int check_runnable(Node node) except -1:
    if node.rule is None:
        raise AutogradError(
            f"backward: what {node.name} saved was freed by an earlier backward(). Pass retain_graph=True to that "
            "call, or detach() what you carry from one step to the next, such as a recurrent state."
        )
    cdef Py_ssize_t index
    for index in range(node.guard_count):
        guard = node.guards[index]
        if (<Version>guard.version).count != guard.count:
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


cdef int run_hooks(Hooks hooks, Total total) except -1:
    for hook in list(hooks.on_gradient.values()):  # A copy, since a hook may remove itself.
        given = total.as_gradient()
        result = hook(given)
        result = given if result is None else result
        if isinstance(result, Tensor):
            if shape_of(result) != total.edge.shape or (<Tensor>result).dtype is not total.edge.dtype:
                raise AutogradError(
                    f"backward: a hook turned a {total.edge.dtype} gradient of shape {total.edge.shape} "
                    f"into a {result.dtype} one of shape {shape_of(result)}."
                )
            result = gradient_on(total.edge.backend, "backward: a hook", result)
            total.dense, total.sparse = (<Tensor>result).array, None
        elif result is not given:
            raise DTypeError(f"backward: a hook must return a Tensor or None, not {kind_of(result)}.")
    return 0


@cython.final
@cython.internal
cdef class Sweep:
    """One pass from a root towards the leaves."""

    cdef size_t number
    # A node is its own inbox, unless another sweep is using it. For those, and for leaves, a blank Node stands in.
    cdef dict inboxes
    cdef bint has_displaced
    cdef bint retain_graph
    cdef list retained  # (Tensor, Total) for each result that keeps its gradient.
    # If only some gradients are wanted: their sources, and the nodes that lead to one. Otherwise both are None.
    cdef dict wanted
    cdef set useful
    # A stack of the nodes that are due for a visit. The root's links keep them alive.
    cdef PyObject** ready
    cdef Py_ssize_t ready_count, ready_room

    def __cinit__(self, retain_graph):
        global sweeps_made
        self.number = sweeps_made = sweeps_made + 1
        self.inboxes, self.retained, self.retain_graph = {}, [], bool(retain_graph)

    def __dealloc__(self):
        PyMem_Free(self.ready)

    cdef inline int push(self, object node) except -1:
        cdef void* larger
        if self.ready_count == self.ready_room:
            larger = PyMem_Realloc(self.ready, (2 * self.ready_room + 16) * sizeof(PyObject*))
            if larger == NULL:
                raise MemoryError()
            self.ready, self.ready_room = <PyObject**>larger, 2 * self.ready_room + 16
        self.ready[self.ready_count] = <PyObject*>node
        self.ready_count += 1
        return 0

    cdef inline Node pop(self):
        self.ready_count -= 1
        return <Node>self.ready[self.ready_count]

    cdef inline Node inbox_of(self, source):
        if type(source) is Node and (<Node>source).sweep == self.number:
            return <Node>source
        return <Node>self.inboxes.get(source) if self.has_displaced or type(source) is not Node else None

    cdef Node new_inbox(self, source):
        if type(source) is Node and (<Node>source).sweep == 0:
            (<Node>source).sweep, (<Node>source).senders = self.number, 0
            return <Node>source
        cdef Node inbox = new_node(None, NULL, 0, None)
        if type(source) is Node:
            inbox.output_count, self.has_displaced = (<Node>source).output_count, True
        self.inboxes[source] = inbox
        return inbox

    cdef object take_mail(self, Node node):
        cdef Node inbox = node if node.sweep == self.number else self.inboxes.pop(node)
        mail, inbox.mail, inbox.sweep = inbox.mail, None, 0
        return mail

    cdef int restrict_to(self, Node root, list targets) except -1:
        cdef Node node
        self.wanted, self.useful = {source: {} for source, _ in targets}, set()
        for source, port in targets:
            self.wanted[source][port] = None
        for node in ancestry(root):
            if any([self.follows(source) for source, _ in filter(None, inputs_of(node))]):
                self.useful.add(node)
        return 0

    cdef inline bint follows(self, source) except -1:
        return self.wanted is None or source in self.wanted or source in self.useful

    cdef inline bint runs(self, Node node) except -1:
        return self.useful is None or node in self.useful

    cdef int open_inboxes(self, Node root) except -1:
        """An inbox for everything that `root` depends on. Any graph that cannot run is refused here, untouched."""
        cdef Node node, inbox
        self.push(root)
        while self.ready_count:
            node = self.pop()
            if not self.runs(node):
                continue
            check_runnable(node)
            for link in node.links[:node.link_count]:
                if link.source == NULL or not self.follows(<object>link.source):
                    continue
                source = <object>link.source
                inbox = self.inbox_of(source)
                if inbox is None:
                    inbox = self.new_inbox(source)
                    if type(source) is Node:
                        self.push(source)
                if type(source) is not Node:
                    check_unchanged(node, <Tensor>source, <Edge>link.edge)
                inbox.senders += 1
        return 0

    cdef int show(self, source, Py_ssize_t port, Hooks hooks, Total total) except -1:
        """Pass a finished sum through its hooks, and keep it for whoever has asked for it."""
        if hooks is not None:
            run_hooks(hooks, total)
            tensor = None if hooks.retainer is None else hooks.retainer()
            if tensor is not None and (<Tensor>tensor).node is source:
                self.retained.append((tensor, total.duplicate()))
        if self.wanted is not None and port in self.wanted.get(source, ()):
            self.wanted[source][port] = total.duplicate() if type(source) is Node else total
        return 0

    cdef object run_rule(self, Node node, object mail):
        cdef Total total
        if mail is None:
            return None
        if node.hooks is not None or self.wanted is not None:
            for port, total in enumerate(mail if type(mail) is list else [mail]):
                if total is not None:
                    self.show(node, port, None if node.hooks is None else node.hooks.get(port), total)
        if not self.runs(node):
            return None
        if type(mail) is list:
            given = [None if total is None else total.as_dense() for total in <list>mail]
        else:
            given = (<Total>mail).as_dense()
        check_runnable(node)
        if is_watching():
            return watching.run_rule(node, given)
        rule = node.rule
        if node.offers_row_sums:
            return rule(given, self.row_ids_for(node))
        if type(rule) is not Rule:
            return rule(given)
        if node.reads_tensors and not self.retain_graph and self.wanted is None and type(mail) is Total:
            node.rule = (<Total>mail).dense = None
            node.drop_guards()
            (<Rule>rule).is_last_run = _Py_REFCNT(<PyObject*>rule) == 1  # Else another thread is running it.
        return (<Rule>rule).function(<Rule>rule, given)

    cdef bint has_one_private_gradient(self, Node node) except -1:
        """Whether nobody else has a part in the gradient that `node` is about to get, or may want to see it."""
        cdef Node inbox = self.inbox_of(node)
        return self.wanted is None and node.hooks is None and inbox.senders == 1 and inbox.mail is None

    cdef object row_ids_for(self, Node node):
        cdef PyObject* source = node.links[0].source
        if source == NULL or type(<object>source) is not Node or not self.has_one_private_gradient(<Node>source):
            return None
        return (<Node>source).row_ids

    cdef bint pass_through(self, Node node, ColumnProduct grad) except -1:
        """Run `node` on a product at once, if it can be."""
        if not self.has_one_private_gradient(node):
            return False
        self.take_mail(node)
        grads = (<Rule>node.rule).function(<Rule>node.rule, grad)
        grad.left = None  # The weight's gradient has the same factor, and would have to copy a shared one.
        self.deliver(node, grads)
        return True

    cdef int deliver(self, Node node, object grads) except -1:
        cdef Py_ssize_t index
        cdef Link link
        cdef Node inbox
        cdef Total total
        if grads is not None and len(grads) != node.link_count:
            raise AutogradError(f"backward: {node.name} gave {len(grads)} gradients for {node.link_count} inputs.")
        if node.reads_tensors and not self.retain_graph:
            node.rule = None
            node.drop_guards()
        for index in range(node.link_count):
            link = node.links[index]
            if link.source == NULL or not self.follows(<object>link.source):
                continue
            source = <object>link.source
            inbox = self.inbox_of(source)
            grad = None if grads is None else (<tuple>grads)[index] if type(grads) is tuple else grads[index]
            if type(grad) is RowSums:
                self.take_mail(<Node>source)
                self.deliver(<Node>source, (<Node>source).rule(grad))
                continue
            if type(grad) is ColumnProduct:
                if self.pass_through(<Node>source, <ColumnProduct>grad):
                    continue
                grad = (<Edge>link.edge).backend.matmul((<ColumnProduct>grad).left, (<ColumnProduct>grad).right)
            if grad is not None:
                total = total_for(inbox, <Edge>link.edge)
                if is_watching():
                    watching.accumulate(node, index, total, grad, inbox.senders)
                else:
                    total.add(node.name, grad, inbox.senders)
            inbox.senders -= 1
            if inbox.senders == 0 and type(source) is Node:
                self.push(source)
        return 0

    cdef list propagate(self, Node root):
        """Run every rule once, each after all that feed it. Returns (leaf, Total) for each leaf that was reached."""
        cdef list reached = []
        cdef Node node
        cdef Total total
        try:
            self.open_inboxes(root)
            self.deliver(root, root.rule())
            while self.ready_count:
                node = self.pop()
                grads = self.run_rule(node, self.take_mail(node))
                if self.runs(node):
                    self.deliver(node, grads)
                grads = None
        except BaseException:
            for node in ancestry(root):
                if node.sweep == self.number:
                    self.take_mail(node)
            raise
        for leaf, inbox in self.inboxes.items():
            total = (<Node>inbox).mail
            if total is not None and (<Tensor>leaf).requires_grad:
                total.settle()
                self.show(leaf, 0, (<Tensor>leaf).hooks, total)
                reached.append((leaf, total))
        return reached


cdef int add_to_grad(Tensor tensor, Total total) except -1:
    if type(tensor.grad) is SparseRows:
        total.sparse = [tensor.grad, *(total.sparse or ())]
    elif tensor.grad is not None:
        mark_written(tensor.grad)
        existing = (<Tensor>tensor.grad).array
        if total.dense is None and existing.flags.carray:
            merge(total.sparse).add_to(existing)
        else:
            tensor.backend.pointwise.update("add", existing, total.as_dense())
        return 0
    tensor.grad = total.as_gradient()
    return 0


cdef object seed_gradient(str op, object value, gradient):
    if not isinstance(value, Tensor):
        raise DTypeError(f"{op}: the outputs must be Tensors, not {kind_of(value)}.")
    cdef Tensor output = value
    if not is_tracked(output):
        raise AutogradError(f"{op}: the tensor does not require grad, and was not computed from one that does.")
    if gradient is None:
        if output.array.size != 1:
            raise AutogradError(f"{op}: a tensor of shape {shape_of(output)} is not a scalar: pass `gradient`.")
        ones = output.backend.memory.empty(shape_of(output), output.dtype.numpy)
        ones.fill(1)
        return ones
    if not isinstance(gradient, Tensor):
        raise DTypeError(f"{op}: `gradient` must be a Tensor, not {kind_of(gradient)}.")
    if shape_of(gradient) != shape_of(output):
        raise ShapeError(f"{op}: `gradient` has shape {shape_of(gradient)}, but the tensor has {shape_of(output)}.")
    return array_as(gradient_on(output.backend, f"{op}: the caller", gradient), output.dtype)


cdef Node root_of(str op, tuple outputs, tuple gradients, create_graph):
    if create_graph:
        raise UnsupportedError(f"{op}: create_graph=True is not supported, since gradients are first order only.")
    if len(gradients) != len(outputs):
        raise AutogradError(f"{op}: got {len(gradients)} gradients for {len(outputs)} tensors.")
    seeds = [seed_gradient(op, output, gradient) for output, gradient in zip(outputs, gradients)]
    return new_node(op, PySequence_Fast_ITEMS(outputs), len(outputs), lambda: seeds)


cdef list totals_of(Sweep sweep, Node root, tuple inputs):
    """Run the part of the graph that leads to `inputs`. Returns a Total or None for each."""
    if not inputs:
        raise AutogradError(f"{root.name}: `inputs` is empty.")
    for position, tensor in enumerate(inputs):
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"{root.name}: `inputs` must hold Tensors, not {kind_of(tensor)}.")
        if not is_tracked(tensor):
            raise AutogradError(f"{root.name}: input {position} does not require grad.")
    targets = [(source_of(tensor), edge_to(tensor).port) for tensor in inputs]
    sweep.restrict_to(root, targets)
    sweep.propagate(root)
    return [sweep.wanted[source][port] for source, port in targets]


def run_backward(tuple outputs not None, tuple gradients not None, retain_graph, create_graph, tuple inputs=None):
    """Add to the `.grad` of each leaf, or of each of `inputs`. If any rule fails, no `.grad` is changed."""
    cdef Node root = root_of("backward", outputs, gradients, create_graph)
    cdef Sweep sweep = Sweep(retain_graph)
    cdef Tensor tensor
    was_enabled = swap_grad_mode(False)
    try:
        if inputs is None:
            reached = sweep.propagate(root) + sweep.retained
        else:
            totals = totals_of(sweep, root, inputs)
            reached = {id(pair[0]): pair for pair in zip(inputs, totals) if pair[1] is not None}.values()
        with leaf_lock:
            for tensor, _ in reached:
                check_grad(tensor, tensor.grad)
            for tensor, total in reached:
                add_to_grad(tensor, total)
        for tensor, _ in reached:
            if tensor.hooks is not None:
                for hook in list((<Hooks>tensor.hooks).after_accumulation.values()):
                    hook(tensor)
    finally:
        swap_grad_mode(was_enabled)


def run_grad(tuple outputs not None, tuple gradients not None, retain_graph, create_graph, tuple inputs not None):
    """The gradient of each of `inputs`, or None where the outputs do not depend on it. No `.grad` is changed."""
    cdef Node root = root_of("grad", outputs, gradients, create_graph)
    cdef Total total
    was_enabled = swap_grad_mode(False)
    try:
        totals = totals_of(Sweep(retain_graph), root, inputs)
    finally:
        swap_grad_mode(was_enabled)
    return [None if total is None else total.as_gradient() for total in totals]


@method
def backward(Tensor self not None, gradient=None, retain_graph=None, create_graph=False, inputs=None):
    """Add this tensor's gradient with respect to every leaf that requires one, or to `inputs`, to their `.grad`."""
    if inputs is not None:
        inputs = (inputs,) if isinstance(inputs, Tensor) or not numpy.iterable(inputs) else tuple(inputs)
    run_backward((self,), (gradient,), retain_graph, create_graph, inputs)
