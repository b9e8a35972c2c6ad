"""Recording the graph. It knows no op by name; engine.pyx runs it backward."""
cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS

from pydl._core.autograd.graph cimport Node, hooks_of, new_node
from pydl._core.dispatch.observers cimport is_watching
from pydl._core.tensor.dtypes cimport FLOATING
from pydl._core.tensor.sparse_rows cimport SparseRows
from pydl._core.tensor.tensor cimport alias, shape_of, wrap

import weakref

from pydl._core.dispatch import observers as watching
from pydl.errors import AutogradError, DeviceError, DTypeError, ShapeError, kind_of


cdef extern from *:
    "static _Thread_local int grad_is_enabled = 1;"
    bint grad_is_enabled
    void PyObject_GC_UnTrack(void* container)


cpdef bint is_grad_enabled() noexcept:
    """Whether ops on this thread are being recorded."""
    return grad_is_enabled


def swap_grad_mode(bint enabled):
    """Turn recording on or off for this thread, and return what it was."""
    global grad_is_enabled
    previous, grad_is_enabled = grad_is_enabled, enabled
    return previous


@cython.final
cdef class Deferred:
    def __init__(self, add_to):
        self.add_to = add_to


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class ColumnProduct:
    pass


cdef ColumnProduct column_product(object left, object right):
    cdef ColumnProduct product = ColumnProduct.__new__(ColumnProduct)
    product.left, product.right = left, right
    return product


cdef void accept_products(Tensor tensor) noexcept:
    (<Node>tensor.node).accepts_products = True


cdef bint accepts_products(Tensor tensor) noexcept:
    return tensor.node is not None and (<Node>tensor.node).accepts_products


@cython.final
cdef class RowSums:
    def __init__(self, ids, rows):
        self.ids, self.rows = ids, rows


cdef void accept_row_sums(Tensor tensor, object ids) noexcept:
    (<Node>tensor.node).row_ids = ids


cdef void offer_row_sums(Tensor output) noexcept:
    (<Node>output.node).offers_row_sums = True


cdef bint is_tracked(Tensor tensor) except -1:
    if tensor is None:
        return False
    if tensor.base is not None and tensor.base.node is not tensor.base_node:
        rederive_view(tensor)
    return tensor.requires_grad


cdef bint needs_grad(Tensor tensor) except -1:
    return grad_is_enabled and is_tracked(tensor)


cdef bint any_needs_grad(tuple inputs) except -1:
    """It asks about them all, which brings every view up to date."""
    cdef bint found = False
    if grad_is_enabled:
        for tensor in inputs:
            found |= is_tracked(tensor)
    return found


cdef Node node_after(str name, tuple inputs, object rule, tuple reads):
    cdef Tensor tensor
    cdef Node node = new_node(name, PySequence_Fast_ITEMS(inputs), len(inputs), rule)
    if reads is not None:
        for tensor in reads:
            node.guard(tensor)
    return node


cdef inline int set_history(Tensor tensor, object node, Py_ssize_t port) except -1:
    tensor.node, tensor.port = node, port
    if tensor.retains_grad and node is not None:
        hooks_of(tensor).retainer = weakref.ref(tensor)
    return 0


cdef inline int become_output(Tensor tensor, Node node) except -1:
    node.output_count += 1
    if tensor.dtype.kind != FLOATING:
        return 0
    tensor.requires_grad = True
    return set_history(tensor, node, node.output_count - 1)


cdef inline tuple description(Tensor tensor):
    return shape_of(tensor), tensor.dtype, tensor.backend


cdef int check_grad(Tensor tensor, object grad) except -1:
    if grad is None:
        return 0
    if type(grad) is SparseRows:
        found = (<SparseRows>grad).full_shape, (<SparseRows>grad).dtype, (<SparseRows>grad).backend
    elif isinstance(grad, Tensor):
        found = description(grad)
    else:
        raise DTypeError(f"A gradient must be a Tensor or None, not {kind_of(grad)}.")
    if found[2] is not tensor.backend:
        raise DeviceError(f"A tensor on {tensor.device} cannot have a gradient on {found[2].device}.")
    if found != description(tensor):
        raise (ShapeError if found[0] != tensor.array.shape else DTypeError)(
            f"A {tensor.dtype} tensor of shape {tensor.array.shape} "
            f"cannot have a {found[1]} gradient of shape {found[0]}."
        )
    return 0


def gradient_on(backend, str giver, Tensor grad not None):
    """A user's gradient, for a tensor of `backend`. As in PyTorch, only a 0-d one may come from another device."""
    if grad.backend is backend:
        return grad
    if grad.array.ndim:
        raise DeviceError(f"{giver} gave a gradient on {grad.device} to a tensor on {backend.device}.")
    return grad.detach().to(backend.device)


cdef object COMPILED_FUNCTION = type(swap_grad_mode)


cdef inline void hide_from_collector(object rule) noexcept:
    """An op's rule holds no Tensor, so it is in no cycle."""
    if type(rule) is COMPILED_FUNCTION:
        PyObject_GC_UnTrack(<void*>rule)


cdef Tensor record(str name, tuple inputs, object result, object rule, tuple reads=None, bint reads_result=False):
    cdef Tensor output = wrap(result, (<Tensor?>inputs[0]).backend)
    cdef Node node = None
    if any_needs_grad(inputs):
        node = node_after(name, inputs, rule, reads)
        hide_from_collector(rule)
        become_output(output, node)
        if reads_result:
            node.guard(output)
    if is_watching():
        watching.saw_op(name, inputs, [output], node)
    return output


cdef Tensor record_few(str name, FewInputs inputs, object result, object rule, int reads):
    cdef Tensor output = wrap(result, (<Tensor>inputs.items[0]).backend)
    cdef Node node = None
    cdef bint is_recorded = False
    for index in range(inputs.count if grad_is_enabled else 0):
        is_recorded |= is_tracked(<Tensor>inputs.items[index])
    if is_recorded:
        node = new_node(name, inputs.items, inputs.count, rule)
        hide_from_collector(rule)
        become_output(output, node)
        if reads & READS_FIRST:
            node.guard(<Tensor>inputs.items[0])
        if reads & READS_SECOND:
            node.guard(<Tensor>inputs.items[1])
        if reads & READS_RESULT:
            node.guard(output)
    if is_watching():
        watching.saw_op(name, tuple([<object>each for each in inputs.items[:inputs.count]]), [output], node)
    return output


cdef Tensor view_of(Tensor source, object array):
    cdef Tensor view = alias(source, array)
    view.is_cut_off = not grad_is_enabled and is_tracked(source)
    if not view.is_cut_off:
        view.base = source if source.base is None else source.base
        view.base_node = view.base.node
    return view


cdef Tensor record_view(str name, Tensor source, object result, object rule):
    cdef Tensor view = view_of(source, result)
    cdef Node node
    if needs_grad(source):
        node = node_after(name, (source,), rule, None)
        hide_from_collector(rule)
        become_output(view, node)
    return view


cdef object given_a_list(object rule):
    return lambda grad: rule([grad])


cdef object record_outputs(str name, tuple inputs, list outputs, object rule, tuple reads):
    cdef Node node = None
    if any_needs_grad(inputs):
        node = node_after(name, inputs, rule if len(outputs) > 1 else given_a_list(rule), reads)
        for output in outputs:
            become_output(output, node)
    if is_watching():
        watching.saw_op(name, inputs, outputs, node)
    return node


# In-place writes. Writing to a view changes its base, and so every other view of that base. The base gets a new node
# at once; the other views notice on their next use, and are then described afresh by where they lie in it.

cdef object byte_offsets(object array, object xp):
    offsets = xp.zeros((), xp.int64)
    for size, step in zip(array.shape, array.strides):
        offsets = offsets[..., None] + xp.arange(size) * step
    return offsets.ravel()


cdef object positions_in_base(Tensor view):
    """For each element of `view` in order, its index in the flattened base."""
    xp, address, base = view.backend.xp, view.backend.memory.address, view.base.array
    offsets = byte_offsets(view.array, xp) + (address(view.array) - address(base))
    if base.flags.c_contiguous:
        return offsets // base.itemsize
    base_offsets = byte_offsets(base, xp)
    order = xp.argsort(base_offsets)
    return order[xp.searchsorted(base_offsets[order], offsets)]


cdef bint still_shares_memory(Tensor view) noexcept:
    if view.version is not view.base.version:  # Someone has assigned to base.data.
        view.base = view.base_node = None
    return view.base is not None


cdef int rederive_view(Tensor view) except -1:
    if not still_shares_memory(view):
        return 0
    view.base_node = view.base.node
    if not view.base.requires_grad:
        return 0
    positions, xp = positions_in_base(view), view.backend.xp

    def backward(grad):
        return (Deferred(lambda total: xp.add.at(total.reshape(-1), positions, grad.reshape(-1))),)

    cdef Node node = node_after("view", (view.base,), backward, None)
    become_output(view, node)
    return 0


cdef int adopt_history(Tensor target, Tensor written) except -1:
    if target.base is None or not still_shares_memory(target):
        target.requires_grad = written.requires_grad
        return set_history(target, written.node, written.port)
    positions, copy, shape = positions_in_base(target), target.backend.memory.copy, target.array.shape

    def backward(grad):
        elsewhere = copy(grad)
        inside = elsewhere.reshape(-1)[positions].reshape(shape)
        elsewhere.reshape(-1)[positions] = 0
        return elsewhere, inside

    is_tracked(target.base)
    is_tracked(written)
    cdef Node node = node_after("write_view", (target.base, written), backward, None)
    become_output(target.base, node)
    return rederive_view(target)


def check_writable(str op, Tensor target not None):
    """Refuse an in-place write that cannot be done, or that would corrupt a gradient."""
    cdef Tensor owner = target if target.base is None else target.base
    if needs_grad(owner) and owner.node is None:
        raise AutogradError(
            f"{op}: cannot write in place to a leaf that requires a gradient, or to a view of one. "
            "To change a parameter, do it inside `with pydl.no_grad():`."
        )
    if grad_is_enabled and owner.is_cut_off:
        raise AutogradError(
            f"{op}: the view was made under no_grad, so the graph would not see this write. "
            "Make the view and the write both inside no_grad, or both outside."
        )
    if not target.backend.memory.is_writable(target.array):
        raise AutogradError(
            f"{op}: the tensor is read-only, as a result of expand() and a tree's buffers are. Write to a clone()."
        )
