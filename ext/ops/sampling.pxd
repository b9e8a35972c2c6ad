from pydl._core.tensor.tensor cimport Tensor


cdef struct Options:
    double temperature, top_p  # Without a top_p, it is 1.
    Py_ssize_t top_k  # Without one, the largest size.


cdef Options checked_options(str op, object temperature, object top_k, object top_p) except *

# A private, flat copy of `exclude`, which is (*rows, M) for an `x` of (*rows, width), or (M,) for all of its rows.
cdef object checked_exclude(str op, object exclude, Tensor x)

# `flat`, of the shape of `exclude`, as a matrix with a row for each row of `x`, or one for all.
cdef object as_rows(object flat, Tensor exclude)

# Raise unless each of `log_probs`, a vector with an element of each distribution that is to be drawn from, is finite.
cdef int require_drawable(str op, object log_probs) except -1

# (N,): a column of each row of the array `logits` (N, C).
cdef object draw_columns(str op, object logits, object backend, Options options, object source)
