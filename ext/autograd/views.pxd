from pydl._core.tensor.tensor cimport Tensor


cdef int rederive_view(Tensor view) except -1

# After an in-place write to `target`: take over the history of `written`, which describes its new value.
cdef int adopt_history(Tensor target, Tensor written) except -1


cdef inline bint is_tracked(Tensor tensor) except -1:
    """Whether `tensor`, which may be None, requires a gradient. It brings a view's history up to date."""
    if tensor is None:
        return False
    if tensor.base is not None and tensor.base.node is not tensor.base_node:
        rederive_view(tensor)
    return tensor.requires_grad
