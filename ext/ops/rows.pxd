from pydl._core.tensor.tensor cimport Tensor


# Scale those of the rows `ids` of `table` whose norm exceeds `max_norm` down to it. None is no limit.
cdef int limit_row_norms(str op, Tensor table, object ids, object max_norm) except -1

# Check a lookup of the ids `input` in the table `weight`, and apply `max_norm`.
# Returns private, flat ids, and `padding_idx` counted from the front.
cdef tuple checked_lookup(str op, object input, object weight, object padding_idx, object max_norm, object norm_type)
