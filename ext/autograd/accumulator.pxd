cimport cython

from pydl._core.autograd.graph cimport Edge


cdef class GradAccumulator


# A gradient that is cheaper to add to a sum than to build. lazy.pxd has the kinds.
@cython.no_gc
cdef class Lazy:
    # `uses_left` counts this gradient and those that may follow it.
    cdef int add_to(self, GradAccumulator total, Py_ssize_t uses_left) except -1


# The sum, so far, of the gradients of one tensor.
@cython.final
cdef class GradAccumulator:
    cdef Edge edge
    cdef object dense  # An array, or under create_graph a Tensor.
    cdef bint owns_dense  # It is contiguous, and nothing else can see it.
    cdef list sparse
    cdef Lazy waiting  # It is added when the sum is needed.

    cdef int add(self, str sender, object grad, bint is_owned, Py_ssize_t uses_left) except -1
    cdef int add_dense(self, object grad, bint is_owned) except -1
    cdef int add_recorded(self, str sender, object grad) except -1
    cdef object conformed(self, str sender, object grad)
    cdef object writable(self)
    cdef int settle(self) except -1
    cdef object as_dense(self)
    cpdef object as_gradient(self)
    cpdef GradAccumulator duplicate(self)


cdef GradAccumulator new_accumulator(Edge edge)
