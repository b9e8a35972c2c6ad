from pydl._core.tensor.tensor cimport Tensor


# Per-example `losses` as "none", "sum", or "mean" over `count` examples.
cdef Tensor reduce_losses(str op, Tensor losses, object reduction, object count)

# How many `targets` are not `ignored`, as a `count` for reduce_losses.
cdef object kept_count(backend, targets, ignored)
