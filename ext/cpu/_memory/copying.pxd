from numpy cimport ndarray


cdef enum:
    SMALLEST_SHARED = 256 << 10  # Bytes. A smaller copy stays on the calling thread.

# target[...] = source. They have one shape and do not overlap, but their dtypes may differ.
cdef int copy_into(ndarray target, ndarray source) except -1
