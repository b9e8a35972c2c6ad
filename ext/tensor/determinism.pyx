"""Whether results must be the same bytes on every run. The CPU's always are; a GPU's kernels ask."""

cdef bint is_required = False


cpdef bint is_deterministic() noexcept:
    return is_required


def set_deterministic(bint mode):
    global is_required
    is_required = mode
