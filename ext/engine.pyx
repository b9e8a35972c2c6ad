"""The backward pass: iterative, linear in the size of the graph, and free of shared state until its last step."""
cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT

from pydl._core.autograd cimport Deferred, Node, check_grad, description, is_tracked, new_node
from pydl._core.dtypes cimport dtype as DType, dtype_of
from pydl._core.sparse_rows cimport SparseRows, merge
from pydl._core.tensor cimport Tensor, Version, array_as, mark_written, shape_of, wrap

import os
from threading import RLock

from pydl._core.autograd import swap_grad_mode
from pydl._core.tensor import method
from pydl.errors import AutogradError, DTypeError, ShapeError, UnsupportedError


# Kernels release the GIL, so two threads could otherwise add to one `.grad` at once.
cdef object leaf_lock = RLock()
os.register_at_fork(before=leaf_lock.acquire, after_in_parent=leaf_lock.release, after_in_child=leaf_lock.release)


@cython.final
@cython.internal
cdef class Total:
    """The sum, so far, of the gradients of one tensor."""

    cdef tuple shape
    cdef DType dtype
    cdef object backend
    cdef object dense
    cdef list sparse

    cdef object writable(self):
        """`dense`, as an array that nothing else can see."""
        if self.dense is None:
            self.dense = self.backend.memory.zeros(self.shape, self.dtype.numpy)
        elif _Py_REFCNT(<PyObject*>self.dense) > 1 or not self.backend.memory.is_exclusive(self.dense):
            self.dense = self.backend.memory.copy(self.dense)
        return self.dense

    cdef object conformed(self, Node node, object grad):
        """`grad` summed over the axes that the op broadcast, in the tensor's dtype."""
        cdef tuple shape = grad.shape
        cdef Py_ssize_t extra = len(shape) - len(self.shape)
        if shape != self.shape:
            if extra < 0 or any([size != 1 and size != got for size, got in zip(self.shape, shape[extra:])]):
                raise ShapeError(
                    f"backward: {node.name} gave a gradient of shape {shape} to a tensor of shape {self.shape}."
                )
            axes = [axis for axis in range(len(shape)) if axis < extra or self.shape[axis - extra] == 1]
            grad = self.backend.reductions.sum(grad, tuple(axes)).reshape(self.shape)
        if not shape:
            grad = self.backend.xp.asarray(grad)
        return grad if dtype_of(grad) is self.dtype else array_as(wrap(grad, self.backend), self.dtype)

    cdef int add(self, Node node, object grad) except -1:
        if type(grad) is Deferred:
            (<Deferred>grad).add_to(self.writable())
        elif type(grad) is SparseRows:
            if self.sparse is None:
                self.sparse = []
            self.sparse.append(grad)
        elif self.dense is None:
            self.dense = self.conformed(node, grad)
        else:
            self.backend.pointwise.update("add", self.writable(), self.conformed(node, grad))
        return 0

    cdef object as_dense(self):
        if self.sparse is not None:
            for rows in self.sparse:
                (<SparseRows>rows).add_to(self.writable())
            self.sparse = None
        return self.dense


@cython.final
@cython.internal
cdef class Inbox:
    """What a node or a leaf has been sent."""

    cdef list totals  # One for each output, None until a gradient arrives.
    cdef Py_ssize_t senders  # How many edges have yet to report.


cdef int check_runnable(Node node) except -1:
    if node.rule is None:
        raise AutogradError(
            f"backward: what {node.name} saved was freed by an earlier backward(). Pass retain_graph=True to that "
            "call, or detach() what you carry from one step to the next, such as a recurrent state."
        )
    if node.guards is not None:
        for version, count, shape in node.guards:
            if (<Version>version).count != count:
                raise AutogradError(
                    f"backward: {node.name} needs a tensor of shape {shape} that has since been modified by an "
                    "inplace operation. Use the out-of-place form, or clone() the tensor first."
                )
    return 0


cdef dict open_inboxes(Node root):
    """An Inbox for everything that `root` depends on. Any graph that cannot run is refused here, untouched."""
    cdef dict inboxes = {}
    cdef list unvisited = [root]
    cdef Node node
    cdef Inbox inbox
    while unvisited:
        node = unvisited.pop()
        check_runnable(node)
        for source, expected in zip(node.sources, node.expected):
            if source is None:
                continue
            inbox = inboxes.get(source)
            if inbox is None:
                inbox = inboxes[source] = Inbox.__new__(Inbox)
                if type(source) is Node:
                    inbox.totals = [None] * (<Node>source).output_count
                    unvisited.append(source)
                else:
                    inbox.totals = [None]
            if type(source) is not Node and expected != description(source):
                raise AutogradError(
                    f"backward: a {expected[1]} tensor of shape {expected[0]} was given other data after {node.name} "
                    "had used it. Run the forward pass again."
                )
            inbox.senders += 1
    return inboxes


cdef int send(Node sender, Py_ssize_t index, Inbox inbox, object grad) except -1:
    cdef Py_ssize_t port = sender.ports[index]
    cdef Total total = inbox.totals[port]
    if total is None:
        total = inbox.totals[port] = Total.__new__(Total)
        total.shape, total.dtype, total.backend = sender.expected[index]
    return total.add(sender, grad)


cdef object run_rule(Node node, Inbox inbox):
    grads = [None if total is None else (<Total>total).as_dense() for total in inbox.totals]
    arrived, inbox.totals = any([grad is not None for grad in grads]), None
    if not arrived:
        return None
    check_runnable(node)
    return node.rule(grads[0] if len(grads) == 1 else grads)


cdef dict propagate(Node root, bint retain_graph):
    """Run every rule once, each after all that feed it. Returns each leaf's Inbox."""
    cdef dict inboxes = open_inboxes(root)
    cdef Node node = root
    cdef Inbox inbox
    cdef list ready = []
    cdef Py_ssize_t index
    grads = root.rule()
    while True:
        if grads is not None and len(grads) != len(node.sources):
            raise AutogradError(f"backward: {node.name} gave {len(grads)} gradients for {len(node.sources)} inputs.")
        if node.guards is not None and not retain_graph:
            node.rule = node.guards = None
        for index, source in enumerate(node.sources):
            if source is None:
                continue
            inbox = inboxes[source]
            if grads is not None and grads[index] is not None:
                send(node, index, inbox, grads[index])
            inbox.senders -= 1
            if inbox.senders == 0 and type(source) is Node:
                ready.append(source)
        grads = None
        if not ready:
            return inboxes
        node = ready.pop()
        grads = run_rule(node, inboxes.pop(node))


cdef int add_to_leaf(Tensor leaf, Total total) except -1:
    if type(leaf.grad) is SparseRows:
        total.sparse = [leaf.grad, *(total.sparse or ())]
    elif leaf.grad is not None:
        mark_written(leaf.grad)
        existing = (<Tensor>leaf.grad).array
        if total.dense is None and existing.flags.carray:
            merge(total.sparse).add_to(existing)
        else:
            leaf.backend.pointwise.update("add", existing, total.as_dense())
        return 0
    if total.dense is None:
        leaf.grad = merge(total.sparse)
    else:
        total.as_dense()
        leaf.grad = wrap(total.writable(), leaf.backend)
    return 0


cdef object seed_gradient(Tensor output, gradient):
    if not is_tracked(output):
        raise AutogradError("backward: the tensor does not require grad, and was not computed from one that does.")
    if gradient is None:
        if output.array.size != 1:
            raise AutogradError(f"backward: a tensor of shape {shape_of(output)} is not a scalar: pass `gradient`.")
        return output.backend.xp.ones(shape_of(output), output.dtype.numpy)
    if not isinstance(gradient, Tensor):
        raise DTypeError(f"backward: `gradient` must be a Tensor, not {type(gradient).__name__}.")
    if shape_of(gradient) != shape_of(output):
        raise ShapeError(f"backward: `gradient` has shape {shape_of(gradient)}, but the tensor has {shape_of(output)}.")
    return array_as(gradient, output.dtype)


def run_backward(tuple outputs not None, tuple gradients not None, retain_graph, create_graph):
    """Add to each leaf's `.grad`. If any rule fails, no `.grad` is changed."""
    if create_graph:
        raise UnsupportedError("backward: create_graph=True is not supported, since gradients are first order only.")
    if any([output is None for output in outputs]):
        raise DTypeError("backward: the outputs must be Tensors, not None.")
    seeds = [seed_gradient(output, gradient) for output, gradient in zip(outputs, gradients, strict=True)]
    cdef Node root = new_node("backward", outputs, lambda: seeds, None)
    was_enabled = swap_grad_mode(False)
    try:
        inboxes = propagate(root, bool(retain_graph))
    finally:
        swap_grad_mode(was_enabled)
    with leaf_lock:
        for leaf in inboxes:
            check_grad(leaf, (<Tensor>leaf).grad)
        for leaf, inbox in inboxes.items():
            total = (<Inbox>inbox).totals[0]
            if total is not None and (<Tensor>leaf).requires_grad:
                add_to_leaf(leaf, total)


@method
def backward(Tensor self not None, gradient=None, retain_graph=None, create_graph=False):
    """Add this tensor's gradient with respect to every leaf that requires one to that leaf's `.grad`."""
    run_backward((self,), (gradient,), retain_graph, create_graph)
