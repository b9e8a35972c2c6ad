"""`tensor[index]` and assignment to it, by NumPy's rules. Integers and slices give views; arrays give copies."""
from pydl._core.autograd cimport Deferred, adopt_history, needs_grad, record, record_view
from pydl._core.dtypes cimport FLOATING, INTEGER, dtype_of_number
from pydl._core.ops.checks cimport require_tensor
from pydl._core.ops.creation cimport number_array
from pydl._core.tensor cimport Tensor, array_as, mark_written, shape_of, wrap

import numpy

from pydl._core.autograd import check_writable
from pydl._core.ops.creation import as_tensor
from pydl._core.tensor import attach
from pydl.errors import IndexRangeError, ShapeError


cdef tuple array_index(Tensor x, index):
    """`index` for x's array, and whether it gives a view. Index arrays are copied: backward reads them later."""
    items, is_view, has_ellipsis = [], True, False
    for item in index if type(index) is tuple else (index,):
        if isinstance(item, Tensor):
            is_number = (<Tensor>item).dtype.kind == INTEGER and not shape_of(item)
            item = item.item() if is_number else (<Tensor>item).array
        if item is Ellipsis:
            has_ellipsis = True
        elif isinstance(item, bool) or not (item is None or isinstance(item, (int, slice, numpy.integer))):
            is_view, item = False, x.backend.xp.array(item)
            if item.size == 0 and item.dtype.kind == "f":
                item = item.astype("int64")
            elif item.dtype == "uint8":
                raise IndexRangeError("A uint8 index is ambiguous. Use .bool() for a mask or .long() for positions.")
        items.append(item)
    if not has_ellipsis:
        items.append(Ellipsis)  # So that indexing every axis gives a 0-d view and not a scalar.
    return tuple(items), is_view


cdef object select(object array, tuple index):
    try:
        return array[index]
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        raise IndexRangeError(f"Cannot index a tensor of shape {array.shape}: {error}.") from None


def get_item(Tensor self not None, index):
    index, is_view = array_index(self, index)
    result, kernels, xp = select(self.array, index), self.backend.pointwise, self.backend.xp
    if is_view:
        return record_view(
            "index", self, result, lambda grad: (Deferred(lambda total: kernels.update("add", total[index], grad)),)
        )
    return record("index", (self,), result, lambda grad: (Deferred(lambda total: xp.add.at(total, index, grad)),))


def set_item(Tensor self not None, index, value):
    check_writable("index assignment", self)
    index, _ = array_index(self, index)
    if dtype_of_number(value) is not None:
        value = wrap(number_array(value, self.dtype, self.backend), self.backend)
    elif isinstance(value, (list, tuple, numpy.ndarray)):
        value = as_tensor(value, self.dtype, self.device)
    cdef Tensor source = require_tensor("index assignment", "value", value)
    place, shape = select(self.array, index).shape, shape_of(source)
    extra = max(len(shape) - len(place), 0)  # Leading dimensions of size 1 are allowed.
    if any([size != 1 and size != room for size, room in zip(shape[::-1], place[::-1] + (1,) * extra)]):
        raise ShapeError(f"index assignment: a value of shape {shape} does not fit a selection of shape {place}.")
    copy, for_self = self.backend.memory.copy, needs_grad(self)

    def backward(grad):
        elsewhere = copy(grad) if for_self else None
        if for_self:
            elsewhere[index] = 0
        return elsewhere, grad[index].reshape((1,) * extra + place)

    written = record("index_put", (self, source), self.array, backward) if self.dtype.kind == FLOATING else None
    values = array_as(source, self.dtype).reshape(shape[extra:])
    self.array[index] = copy(values) if self.backend.xp.may_share_memory(values, self.array) else values
    mark_written(self)
    if written is not None and written.requires_grad:
        adopt_history(self, written)


attach("__getitem__", get_item)
attach("__setitem__", set_item)
