cimport cython


# How a batch of sequences is laid out for the step loops. All arrays are on the host, int64 and private.
@cython.final
cdef class Schedule:
    cdef readonly object batch_sizes  # (steps,): how many sequences have this step. Positive and never rising.
    cdef readonly object order  # (batch,): the sequences from longest to shortest; None if already so.
    cdef readonly object rows  # For each packed row, its row in the flattened input; None if they are the same.
    cdef readonly Py_ssize_t batch, input_rows
