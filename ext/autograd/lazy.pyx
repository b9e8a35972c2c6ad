"""The gradients that are not built as arrays."""
cimport cython

from pydl._core.autograd.accumulator cimport GradAccumulator
from pydl._core.autograd.graph cimport Edge
from pydl._core.tensor.autocast cimport autocast_devices, swap_autocast_devices


cdef enum:
    MAX_STACKED_ROWS = 512
    SHORT_STACK_ROWS = 64  # Enough for a gradient that stays in the cache, and soon done.
    SMALL_GRADIENT = 1 << 15
    SMALL_STACK = 1 << 18  # Elements. A larger stack must be no larger than the gradient itself.


@cython.final
@cython.no_gc
cdef class Deferred(Lazy):
    cdef object function

    cdef int add_to(self, GradAccumulator total, Py_ssize_t uses_left) except -1:
        self.function(total.writable())
        return 0


cdef Lazy deferred(object function):
    cdef Deferred grad = Deferred.__new__(Deferred)
    grad.function = function
    return grad


@cython.final
@cython.no_gc
cdef class Partial(Lazy):
    cdef int add_to(self, GradAccumulator total, Py_ssize_t uses_left) except -1:
        total.dense = self  # It is the only one that will arrive.
        return 0


cdef Partial partial_gradient(object values, object places):
    cdef Partial grad = Partial.__new__(Partial)
    grad.values, grad.places = values, places
    return grad


cdef bint is_too_tall(object factor) except -1:
    return 2 * len(factor) > MAX_STACKED_ROWS


cdef Py_ssize_t room_to_stack(Edge weight, Py_ssize_t rows) except -1:
    cdef Py_ssize_t height = weight.shape[0], width = weight.shape[1]
    cdef Py_ssize_t room = max(height * width, <Py_ssize_t>SMALL_STACK) // max(height + width, 1)
    if height * width <= SMALL_GRADIENT and 2 * rows <= SHORT_STACK_ROWS:
        return min(room, max(4 * rows, <Py_ssize_t>SHORT_STACK_ROWS))
    return min(room, <Py_ssize_t>MAX_STACKED_ROWS)


@cython.final
@cython.no_gc
cdef class RowStack(Lazy):
    """The RowProducts of one weight: those that the device has `started` to sum, and those that wait."""

    cdef object started
    cdef list lefts, rights
    cdef Py_ssize_t rows
    cdef int autocast  # What every one that waits permits.

    def __cinit__(self, started):
        self.started, self.lefts, self.rights, self.autocast = started, [], [], -1

    cdef object multiplied(self, kernel):
        cdef int outer = swap_autocast_devices(self.autocast)
        try:
            return kernel(self.lefts, self.rights, self.started)
        finally:
            swap_autocast_devices(outer)

    cdef int add_to(self, GradAccumulator total, Py_ssize_t uses_left) except -1:
        return total.add_dense(self.multiplied(total.edge.backend.row_products.finish), True)


@cython.final
@cython.no_gc
cdef class RowProduct(Lazy):
    cdef object left, right
    cdef bint may_change  # Then the stack needs copies.

    cdef int add_to(self, GradAccumulator total, Py_ssize_t uses_left) except -1:
        backend = total.edge.backend
        cdef Py_ssize_t rows = len(self.left), room = room_to_stack(total.edge, rows)
        if room < 2 * rows or rows == 0 or (uses_left == 1 and total.waiting is None):
            return total.add_dense(backend.gemm.matmul(self.left.T, self.right), True)
        if total.waiting is None:
            total.waiting = RowStack(None)
        cdef RowStack stack = <RowStack>total.waiting
        keep = backend.memory.copy if self.may_change else backend.memory.contiguous
        stack.lefts.append(keep(self.left))
        stack.rights.append(keep(self.right))
        stack.rows += rows
        stack.autocast &= autocast_devices()
        if uses_left == 1:
            return total.settle()
        if stack.rows + rows > room:
            total.waiting = RowStack(stack.multiplied(backend.row_products.start))
        return 0


cdef Lazy row_product(object left, object right, Context context):
    cdef RowProduct product = RowProduct.__new__(RowProduct)
    product.left, product.right, product.may_change = left, right, context.runs_user_code
    return product
