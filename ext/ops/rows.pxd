from pydl._core.tensor cimport Tensor


# Scale those of the rows `ids` of `table` whose norm exceeds `max_norm` down to it. None is no limit.
cdef int limit_row_norms(str op, Tensor table, object ids, object max_norm) except -1
