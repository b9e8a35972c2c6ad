"""Summing the gradients that reach one tensor, with as few copies as can be."""
cimport cython
cimport numpy as cnp

from pydl._core.autograd.graph cimport plainly_fits
from pydl._core.tensor.dtypes cimport dtype_of
from pydl._core.tensor.shapes cimport shared_shape
from pydl._core.tensor.sparse_rows cimport SparseRows, merge
from pydl._core.tensor.tensor cimport Tensor, array_as, shape_of, wrap

from pydl.errors import ShapeError

cnp.import_array()


@cython.no_gc
cdef class Lazy:
    cdef int add_to(self, GradAccumulator total, Py_ssize_t uses_left) except -1:
        raise NotImplementedError


cdef inline bint is_contiguous(object array) except -1:
    return cnp.PyArray_ISCARRAY(<cnp.ndarray>array) if cnp.PyArray_CheckExact(array) else array.flags.c_contiguous


cdef tuple broadcast_axes(str sender, tuple shape, tuple source):
    """The axes of `shape` that `source` lacks or has with size 1."""
    cdef Py_ssize_t axis, extra = len(shape) - len(source)
    cdef list axes = []
    for axis in range(min(extra, 0), len(shape)):
        if axis >= 0 and (axis < extra or source[axis - extra] == 1):
            axes.append(axis)
        elif axis < 0 or source[axis - extra] != shape[axis]:
            raise ShapeError(f"backward: {sender} gave a gradient of shape {shape} to a tensor of shape {source}.")
    return tuple(axes)


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class GradAccumulator:
    cdef int add(self, str sender, object grad, bint is_owned, Py_ssize_t uses_left) except -1:
        if plainly_fits(self.edge, grad):
            self.add_dense(grad, is_owned)
        elif isinstance(grad, Lazy):
            (<Lazy>grad).add_to(self, uses_left)
        elif type(grad) is SparseRows:
            self.sparse = self.sparse or []
            self.sparse.append(grad)
        elif isinstance(grad, Tensor):
            self.add_recorded(sender, grad)
        else:
            fitted = self.conformed(sender, grad)
            self.add_dense(fitted, is_owned or fitted.nbytes != grad.nbytes)
        return 0

    cdef int add_dense(self, object grad, bint is_owned) except -1:
        if self.owns_dense:
            self.edge.backend.pointwise.update("add", self.dense, grad)
            return 0
        is_owned = is_owned and is_contiguous(grad)
        if self.dense is not None and is_owned:
            self.edge.backend.pointwise.update("add", grad, self.dense)
        elif self.dense is not None:
            grad, is_owned = self.edge.backend.pointwise.binary("add", self.dense, grad), True
        self.dense, self.owns_dense = grad, is_owned
        return 0

    cdef int add_recorded(self, str sender, object grad) except -1:
        if shape_of(grad) != self.edge.shape:
            grad = grad.sum(broadcast_axes(sender, shape_of(grad), self.edge.shape)).reshape(self.edge.shape)
        grad = grad if (<Tensor>grad).dtype is self.edge.dtype else grad.to(self.edge.dtype)
        self.dense = grad if self.dense is None else self.dense + grad
        return 0

    cdef object conformed(self, str sender, object grad):
        """`grad` summed over the axes that the op broadcast, in the tensor's dtype."""
        cdef tuple shape = shared_shape(grad), wanted = self.edge.shape
        backend = self.edge.backend
        if shape is not wanted and shape != wanted:
            grad = backend.reductions.sum(grad, broadcast_axes(sender, shape, wanted)).reshape(wanted)
        if not wanted:
            grad = backend.xp.asarray(grad)
        return grad if dtype_of(grad) is self.edge.dtype else array_as(wrap(grad, backend), self.edge.dtype)

    cdef object writable(self):
        if self.dense is None:
            self.dense = self.edge.backend.memory.zeros(self.edge.shape, self.edge.dtype.numpy)
        elif not self.owns_dense:
            self.dense = self.edge.backend.memory.copy(self.dense)
        self.owns_dense = True
        return self.dense

    cdef int settle(self) except -1:
        cdef Lazy waiting = self.waiting
        self.waiting = None
        return 0 if waiting is None else waiting.add_to(self, 1)

    cdef object as_dense(self):
        self.settle()
        if self.sparse is not None:
            for rows in self.sparse:
                (<SparseRows>rows).add_to(self.writable())
            self.sparse = None
        return self.dense

    cpdef object as_gradient(self):
        """SparseRows if nothing else has arrived; otherwise a Tensor that shares memory with no other."""
        self.settle()
        if self.dense is None:
            return merge(self.sparse)
        if isinstance(self.dense, Tensor):
            return self.dense.clone()
        self.as_dense()
        gradient, self.owns_dense = wrap(self.writable(), self.edge.backend), False
        return gradient

    cpdef GradAccumulator duplicate(self):
        self.settle()
        cdef GradAccumulator twin = new_accumulator(self.edge)
        twin.dense, twin.sparse, self.owns_dense = self.dense, self.sparse and list(self.sparse), False
        return twin


cdef GradAccumulator new_accumulator(Edge edge):
    cdef GradAccumulator total = GradAccumulator.__new__(GradAccumulator)
    total.edge = edge
    return total
