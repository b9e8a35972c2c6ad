cimport cython


@cython.final
cdef class Backend:
    cdef dict __dict__
    cdef readonly object memory, pointwise, gemm  # Nearly every op calls these families, so they are loaded at once.
