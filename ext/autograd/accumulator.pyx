"""Summing the gradients that reach one tensor, with as few copies as can be."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT

from pydl._core.autograd.graph cimport plainly_fits
from pydl._core.autograd.record cimport Deferred
from pydl._core.dispatch.backend cimport Backend
from pydl._core.tensor.dtypes cimport dtype_of
from pydl._core.tensor.shapes cimport shared_shape
from pydl._core.tensor.sparse_rows cimport SparseRows, merge
from pydl._core.tensor.tensor cimport array_as, wrap

from pydl.errors import ShapeError

cnp.import_array()


cdef enum:
    MAX_STACKED_ROWS = 512
    SHORT_STACK_ROWS = 128  # Enough for a gradient that stays in the cache, and soon done.
    SMALL_GRADIENT = 1 << 15
    SMALL_STACK = 1 << 18  # Elements. A larger stack must be no larger than the gradient itself.


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class RowProduct:
    pass


cdef RowProduct row_product(object left, object right):
    cdef RowProduct product = RowProduct.__new__(RowProduct)
    product.left, product.right = left, right
    return product


cdef bint is_too_tall(object factor) except -1:
    return 2 * len(factor) > MAX_STACKED_ROWS


cdef inline bint is_private(Backend backend, PyObject* array) except -1:
    """Whether the one reference that the caller has lent is the only way to the array's memory."""
    cdef Py_ssize_t references = _Py_REFCNT(array)
    return backend.is_exclusive(<object>array, references)


cdef object kept(Backend backend, PyObject* array):
    """Values that no later rule or hook can write to."""
    return <object>array if is_private(backend, array) else backend.memory.copy(<object>array)


cdef Py_ssize_t room_to_stack(Edge weight, Py_ssize_t rows) except -1:
    cdef Py_ssize_t height = weight.shape[0], width = weight.shape[1]
    cdef Py_ssize_t room = max(height * width, <Py_ssize_t>SMALL_STACK) // max(height + width, 1)
    if height * width <= SMALL_GRADIENT and 4 * rows <= SHORT_STACK_ROWS:
        return min(room, <Py_ssize_t>SHORT_STACK_ROWS)
    return min(room, <Py_ssize_t>MAX_STACKED_ROWS)


cdef tuple broadcast_axes(tuple shape, tuple source):
    """The axes of `shape` that `source` lacks or has with size 1. None unless it broadcasts to `shape`."""
    cdef Py_ssize_t axis, extra = len(shape) - len(source)
    cdef list axes = []
    if extra < 0:
        return None
    for axis in range(len(shape)):
        if axis < extra or source[axis - extra] == 1:
            axes.append(axis)
        elif source[axis - extra] != shape[axis]:
            return None
    return tuple(axes)


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Total:
    cdef object writable(self):
        """`dense`, as an array that nothing else can see."""
        if self.dense is None:
            self.dense = self.edge.backend.memory.zeros(self.edge.shape, self.edge.dtype.numpy)
        elif not is_private(self.edge.backend, <PyObject*>self.dense):
            self.dense = self.edge.backend.memory.copy(self.dense)
        return self.dense

    cdef object conformed(self, str sender, object grad):
        """`grad` summed over the axes that the op broadcast, in the tensor's dtype."""
        cdef tuple shape = shared_shape(grad), wanted = self.edge.shape
        backend = self.edge.backend
        if shape is not wanted and shape != wanted:
            axes = broadcast_axes(shape, wanted)
            if axes is None:
                raise ShapeError(f"backward: {sender} gave a gradient of shape {shape} to a tensor of shape {wanted}.")
            grad = backend.reductions.sum(grad, axes).reshape(wanted)
        if not wanted:
            grad = backend.xp.asarray(grad)
        return grad if dtype_of(grad) is self.edge.dtype else array_as(wrap(grad, backend), self.edge.dtype)

    cdef int add(self, str sender, object grad, Py_ssize_t uses_left) except -1:
        if plainly_fits(self.edge, grad):
            self.add_dense(grad)
        elif type(grad) is Deferred:
            (<Deferred>grad).add_to(self.writable())
        elif type(grad) is SparseRows:
            if self.sparse is None:
                self.sparse = []
            self.sparse.append(grad)
        elif type(grad) is RowProduct:
            self.add_product(grad, uses_left)
        else:
            self.add_dense(self.conformed(sender, grad))
        return 0

    cdef int add_dense(self, object grad) except -1:
        if self.dense is None:
            self.dense = grad
        elif is_private(self.edge.backend, <PyObject*>self.dense):
            self.edge.backend.update("add", self.dense, grad)
        else:
            self.dense = self.edge.backend.binary("add", self.dense, grad)
        return 0

    cdef int add_product(self, RowProduct product, Py_ssize_t uses_left) except -1:
        cdef Backend backend = self.edge.backend
        cdef Py_ssize_t rows = len(product.left), room = room_to_stack(self.edge, rows)
        if room < 2 * rows or rows == 0 or (uses_left == 1 and self.lefts is None):
            return self.add_dense(backend.matmul(product.left.T, product.right))
        if self.lefts is None:
            self.lefts, self.rights, self.waiting_rows = [], [], 0
        self.lefts.append(kept(backend, <PyObject*>product.left))
        self.rights.append(kept(backend, <PyObject*>product.right))
        self.waiting_rows += rows
        if uses_left == 1:
            return self.settle()
        if self.waiting_rows + rows > room:
            self.started = backend.row_products.start(self.lefts, self.rights, self.started)
            self.lefts, self.rights, self.waiting_rows = [], [], 0
        return 0

    cdef int settle(self) except -1:
        if self.lefts is None:
            return 0
        products = self.edge.backend.row_products.finish(self.lefts, self.rights, self.started)
        self.lefts = self.rights = self.started = None
        return self.add_dense(products)

    cdef object as_dense(self):
        self.settle()
        if self.sparse is not None:
            for rows in self.sparse:
                (<SparseRows>rows).add_to(self.writable())
            self.sparse = None
        return self.dense

    cdef object as_gradient(self):
        """SparseRows if nothing else has arrived; otherwise a Tensor that shares memory with no other."""
        self.settle()
        if self.dense is None:
            return merge(self.sparse)
        self.as_dense()
        return wrap(self.writable(), self.edge.backend)

    cdef Total duplicate(self):
        self.settle()
        cdef Total twin = new_total(self.edge)
        twin.dense, twin.sparse = self.dense, None if self.sparse is None else list(self.sparse)
        return twin


cdef Total new_total(Edge edge):
    cdef Total total = Total.__new__(Total)
    total.edge = edge
    return total
