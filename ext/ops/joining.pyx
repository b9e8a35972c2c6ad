"""Joining tensors along a dimension, and cutting them apart."""
cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from pydl._core.autograd.lazy cimport Partial, deferred
from pydl._core.autograd.record cimport record, record_outputs, view_of
from pydl._core.autograd.rule cimport FRESH, SHARED, Context, Rule, new_rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport as_sizes, normalise_dim, require_same_device, require_tensor
from pydl._core.tensor.dtypes cimport dtype as DType, promote_types
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from pydl._core.dispatch.op import public_op
from pydl._core.tensor.tensor import attach, method
from pydl.errors import ArgumentError, DTypeError, ShapeError, kind_of


cdef tuple require_tensors(str op, tensors):
    if not isinstance(tensors, (list, tuple)):
        raise DTypeError(f"{op}: `tensors` must be a list or tuple of Tensors, not {kind_of(tensors)}.")
    cdef tuple parts = tuple(<list>tensors) if type(tensors) is list else tuple(tensors)
    if not parts:
        raise ArgumentError(f"{op}: `tensors` is empty.")
    cdef Tensor first = require_tensor(op, "tensors", parts[0])
    for tensor in parts:
        require_same_device(op, first, require_tensor(op, "tensors", tensor))
    return parts


cdef Tensor join(str op, tuple parts, list arrays, Py_ssize_t axis, tuple shape, Rule rule):
    cdef Tensor part = parts[0]
    cdef DType dtype = part.dtype
    for part in parts:
        if part.dtype is not dtype:
            dtype = promote_types(dtype, part.dtype)
    return record(op, parts, part.backend.memory.concatenate(arrays, axis, shape, dtype.numpy), rule)


cdef bint differ_off_axis(tuple first, tuple second, Py_ssize_t axis) except -1:
    if len(first) != len(second):
        return True
    for other in range(len(first)):
        if other != axis and first[other] != second[other]:
            return True
    return False


cdef inline bint is_placeholder(tuple shape) except -1:
    """PyTorch lets a tensor of shape (0,) join anything."""
    return len(shape) == 1 and shape[0] == 0


cdef tuple with_size(tuple shape, Py_ssize_t axis, Py_ssize_t size):
    cdef tuple changed = PyTuple_New(len(shape))
    cdef Py_ssize_t other
    for other in range(len(shape)):
        item = size if other == axis else shape[other]
        Py_INCREF(item)  # The tuple steals this reference.
        PyTuple_SET_ITEM(changed, other, item)
    return changed


cdef object columns_of_only_tracked(tuple parts, list sizes):
    """None unless just one of `parts` needs a gradient."""
    cdef Py_ssize_t index, start = 0
    columns = None
    for index in range(len(parts)):
        if (<Tensor>parts[index]).requires_grad:
            if columns is not None:
                return None
            columns = slice(start, start + <Py_ssize_t>sizes[index])
        start += <Py_ssize_t>sizes[index]
    return columns


@cython.final
@cython.no_gc
cdef class CatRule(Rule):
    cdef Backend backend
    cdef list sizes
    cdef tuple placeholders
    cdef Py_ssize_t axis

    cdef object backward(self, grad, Context context):
        if type(grad) is Partial:
            return [(<Partial>grad).values] * len(self.sizes)  # Only one part takes it.
        return self.with_placeholders(self.backend.memory.split(grad, self.axis, self.sizes))

    cdef object differentiate(self, grad, saved):
        return self.with_placeholders(list(cut("split", grad, self.axis, self.sizes)))

    cdef list with_placeholders(self, list pieces):
        for position in self.placeholders:
            pieces[position] = pieces[position].reshape(0)
        return pieces


@public_op
def cat(tensors, dim=0):
    """Join tensors end to end along `dim`. Their other sizes must be equal."""
    cdef tuple parts = require_tensors("cat", tensors), first, shape
    cdef Tensor part
    for part in parts:
        first = shape_of(part)
        if not is_placeholder(first):
            break
    if not first:
        raise ShapeError("cat: 0-d tensors cannot be concatenated. Use stack().")
    cdef Py_ssize_t index, total = 0, axis = normalise_dim("cat", dim, len(first))
    cdef list sizes = [0] * len(parts), arrays = [None] * len(parts)
    cdef tuple placeholders = ()
    for index in range(len(parts)):
        part = <Tensor>parts[index]
        shape = shape_of(part)
        if is_placeholder(shape):
            placeholders += (index,)
            continue
        if shape is not first and differ_off_axis(first, shape, axis):
            raise ShapeError(f"cat: the shapes {first} and {shape} must be equal except in dimension {dim}.")
        sizes[index], arrays[index] = shape[axis], part.array
        if <Py_ssize_t>shape[axis] > PY_SSIZE_T_MAX - total:
            raise ShapeError(f"cat: the sizes in dimension {dim} add up to a number that is too large.")
        total += <Py_ssize_t>shape[axis]
    if placeholders:
        arrays = [array for array in arrays if array is not None]
    cdef CatRule rule = CatRule.__new__(CatRule)
    rule.backend, rule.sizes, rule.placeholders, rule.axis = part.backend, sizes, placeholders, axis
    cdef Tensor result = join("cat", parts, arrays, axis, with_size(first, axis, total), rule)
    # A layer often reads data beside a state, and its weights for the data are then no use to backward.
    if result.node is not None and len(first) == 2 and axis == 1 and not placeholders:
        rule.reads_only = columns_of_only_tracked(parts, sizes)
    return result


@public_op
def stack(tensors, dim=0):
    """Join n tensors of one shape along a new dimension of size n, which is `dim` of the result."""
    parts = require_tensors("stack", tensors)
    first = shape_of(parts[0])
    axis = normalise_dim("stack", dim, len(first) + 1)
    for part in parts:
        if shape_of(part) != first:
            raise ShapeError(f"stack: the shapes {first} and {shape_of(part)} must be equal.")
    before, count = (slice(None),) * axis, len(parts)
    widen = (*before, None, ...)

    def backward(grad):
        return [grad[(*before, position, ...)] for position in range(count)]

    arrays = [(<Tensor>part).array[widen] for part in parts]
    rule = new_rule(backward, SHARED, lambda grad, saved: unbind(grad, axis))
    return join("stack", parts, arrays, axis, (*first[:axis], count, *first[axis:]), rule)


cdef object into_places(Backend backend, list grads, Py_ssize_t axis, sizes):
    def add_to(total):
        for place, grad in zip(backend.memory.split(total, axis, sizes), grads):
            if grad is not None:
                backend.pointwise.update("add", place, grad)

    return deferred(add_to)


@cython.final
@cython.no_gc
cdef class CutRule(Rule):
    cdef Backend backend
    cdef object sizes, shape, dtype
    cdef Py_ssize_t axis
    cdef bint drops_axis

    cdef object backward(self, grads, Context context):
        if self.drops_axis:
            widen = (*(slice(None),) * self.axis, None, ...)
            grads = [None if grad is None else grad[widen] for grad in <list>grads]
        for grad in <list>grads:
            if grad is None:
                return (into_places(self.backend, grads, self.axis, self.sizes),)
        return (self.backend.memory.concatenate(grads, self.axis, self.shape, self.dtype),)

    cdef object differentiate(self, grads, saved):
        pieces = []
        for grad, size in zip(grads, self.sizes):
            shape = with_size(self.shape, self.axis, size)
            grad = wrap(self.backend.memory.zeros(shape, self.dtype), self.backend) if grad is None else grad
            pieces.append(grad.reshape(shape) if self.drops_axis else grad)
        return (cat(pieces, self.axis),)


cdef tuple cut(str op, Tensor x, Py_ssize_t axis, sizes, bint drops_axis=False):
    """Consecutive views of x along `axis`, as the outputs of one node."""
    memory = x.backend.memory
    cdef list arrays = memory.unbind(x.array, axis) if drops_axis else memory.split(x.array, axis, sizes)
    cdef CutRule rule = CutRule.__new__(CutRule)
    rule.backend, rule.sizes, rule.shape, rule.dtype = x.backend, sizes, shape_of(x), x.dtype.numpy
    rule.axis, rule.drops_axis, rule.returns = axis, drops_axis, FRESH
    pieces = [view_of(x, array) for array in arrays]
    if pieces:
        record_outputs(op, (x,), pieces, rule, None)
    return tuple(pieces)


cdef list even_sizes(Py_ssize_t total, Py_ssize_t size):
    """The last may be smaller."""
    cdef list sizes = [size] * (total // size)
    if total % size or not total:
        sizes.append(total % size)
    return sizes


cdef Py_ssize_t cut_axis(str op, Tensor x, dim) except -1:
    cdef Py_ssize_t ndim = len(shape_of(x))
    if not ndim:
        raise ShapeError(f"{op}: a 0-d tensor cannot be cut.")
    return normalise_dim(op, dim, ndim)


@method(is_view=True)
def unbind(input, dim=0):
    """The slices along `dim`, each without that dimension."""
    cdef Tensor x = require_tensor("unbind", "input", input)
    axis = cut_axis("unbind", x, dim)
    return cut("unbind", x, axis, (1,) * shape_of(x)[axis], True)


@method(is_view=True)
def split(tensor, split_size_or_sections, dim=0):
    """Pieces of one size (the last may be smaller), or of the sizes in a list."""
    cdef Tensor x = require_tensor("split", "tensor", tensor)
    axis = cut_axis("split", x, dim)
    total, sizes = shape_of(x)[axis], as_sizes("split", (split_size_or_sections,))
    if not isinstance(split_size_or_sections, (list, tuple)) and sizes[0] > 0:
        sizes = tuple(even_sizes(total, min(sizes[0], max(total, 1))))
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise ShapeError(f"split: a dimension of size {total} cannot be cut into pieces of {split_size_or_sections}.")
    return cut("split", x, axis, sizes)


@method(is_view=True)
def chunk(input, chunks, dim=0):
    """At most `chunks` pieces of equal size, but for the last."""
    cdef Tensor x = require_tensor("chunk", "input", input)
    if type(chunks) is not int:
        (chunks,) = as_sizes("chunk", ((chunks,),))
    if chunks < 1:
        raise ArgumentError(f"chunk: `chunks` must be at least 1, not {chunks}.")
    axis = cut_axis("chunk", x, dim)
    cdef Py_ssize_t total = shape_of(x)[axis]
    return cut("chunk", x, axis, even_sizes(total, (total + chunks - 1) // chunks) if total else [0] * chunks)


def iterate(Tensor self not None):
    if not shape_of(self):
        raise DTypeError("A 0-d tensor cannot be iterated over.")
    return iter(unbind(self))


attach("__iter__", iterate)
