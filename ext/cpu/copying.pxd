from numpy cimport ndarray


# target[...] = source. They have one shape and do not overlap.
cdef int copy_into(ndarray target, ndarray source) except -1
