cimport cython

from pydl._core.autograd.graph cimport Edge


# The gradient `left.T @ right` of a weight. When a loop uses one weight on many small batches, the engine stacks their
# rows and multiplies once: that is one pass over the weight's gradient instead of two for each use.
@cython.final
cdef class RowProduct:
    cdef object left
    cdef object right


cdef RowProduct row_product(object left, object right)

# Whether a product of such a factor is never stacked with others, so that a rule may as well multiply it out.
cdef bint is_too_tall(object factor) except -1


# The sum, so far, of the gradients of one tensor.
@cython.final
cdef class Total:
    cdef Edge edge
    cdef object dense
    cdef list sparse
    # The RowProducts that are not yet in `dense`: those that the device has begun to sum, and those that wait.
    cdef object started
    cdef list lefts, rights
    cdef Py_ssize_t waiting_rows

    cdef object writable(self)
    cdef object conformed(self, str sender, object grad)
    # `uses_left` counts this gradient and those that may follow it.
    cdef int add(self, str sender, object grad, Py_ssize_t uses_left) except -1
    cdef int add_dense(self, object grad) except -1
    cdef int add_product(self, RowProduct product, Py_ssize_t uses_left) except -1
    cdef int settle(self) except -1
    cdef object as_dense(self)
    cdef object as_gradient(self)
    cdef Total duplicate(self)


cdef Total new_total(Edge edge)
