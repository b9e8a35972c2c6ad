"""The history of views after an in-place write.

Writing to a view changes its base, and so every other view of that base. The base gets a new node at once; the other
views notice on their next use, and are then described afresh by where they lie in it.
"""
from pydl._core.autograd.graph cimport become_output, node_after, set_history
from pydl._core.autograd.lazy cimport deferred
from pydl._core.autograd.rule cimport FRESH, linear_rule, new_rule
from pydl._core.tensor.tensor cimport wrap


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
    positions, xp, shape = positions_in_base(view), view.backend.xp, view.array.shape

    def backward(grad):
        return (deferred(lambda total: xp.add.at(total.reshape(-1), positions, grad.reshape(-1))),)

    rule = linear_rule(backward, FRESH, lambda base: base.reshape(-1)[positions].reshape(shape))
    return become_output(view, node_after("view", (view.base,), rule, None))


cdef int adopt_history(Tensor target, Tensor written) except -1:
    if target.base is None or not still_shares_memory(target):
        target.requires_grad = written.requires_grad
        return set_history(target, written.node, written.port)
    positions, backend, shape = positions_in_base(target), target.backend, target.array.shape

    def backward(grad):
        elsewhere = backend.memory.copy(grad)
        inside = elsewhere.reshape(-1)[positions].reshape(shape)
        elsewhere.reshape(-1)[positions] = 0
        return elsewhere, inside

    def formula(grad, saved):
        flat, index = grad.reshape(-1), wrap(positions, backend)
        return flat.index_fill(0, index, 0).reshape(grad.shape), flat[index].reshape(shape)

    is_tracked(target.base)
    is_tracked(written)
    rule = new_rule(backward, FRESH, formula)
    become_output(target.base, node_after("write_view", (target.base, written), rule, None))
    return rederive_view(target)
