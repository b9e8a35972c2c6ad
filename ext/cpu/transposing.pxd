from numpy cimport ndarray


# target[...] = source, if each is contiguous along a different axis. They have one shape and dtype, and no overlap.
cdef bint tried_transposing(ndarray target, ndarray source) except -1
