"""Making tensors, and changing their dtype or device."""
from pydl._core.autograd cimport record
from pydl._core.dtypes cimport FLOATING, INTEGER, chosen_dtype, dtype_of, dtype_of_number
from pydl._core.ops.checks cimport as_sizes, require_tensor
from pydl._core.tensor cimport array_as, shape_of, wrap

from functools import reduce
from math import ceil, isfinite

import numpy

from pydl._core import dtypes
from pydl._core.device import CPU, backend_for
from pydl._core.tensor import Size, attach, method
from pydl.errors import ArgumentError, DTypeError, PydlError, ShapeError

cdef enum:
    MAX_NESTING = 32


cdef Tensor new_leaf(object host_array, object device, object requires_grad):
    backend = backend_for(device)
    cdef Tensor leaf = wrap(backend.memory.from_host(host_array), backend)
    return leaf.requires_grad_() if requires_grad else leaf


cdef object number_array(object value, DType dtype, object backend):
    if dtype.kind == FLOATING and -1e38 < value < 1e38:
        return backend.xp.asarray(value, dtype.numpy)
    if dtype.kind != FLOATING and not -2 ** 63 <= value < 2 ** 63:
        raise ArgumentError(f"{value} cannot be converted to {dtype.name}.")
    with numpy.errstate(all="ignore"):
        return backend.xp.asarray(float(value) if dtype.kind == FLOATING else value).astype(dtype.numpy)


cdef int require_in_range(object value, DType dtype) except -1:
    if dtype.kind == INTEGER and not numpy.iinfo(dtype.numpy).min - 1 < value < numpy.iinfo(dtype.numpy).max + 1:
        raise ArgumentError(f"{value} cannot be converted to {dtype.name} without overflow.")
    return 0


cdef object exact_number_array(object value, DType dtype, object backend):
    require_in_range(value, dtype)
    return number_array(value, dtype, backend)


def from_numpy(array):
    """A tensor over the array's own memory."""
    if not isinstance(array, numpy.ndarray):
        raise DTypeError(f"from_numpy: expected a NumPy array, not {type(array).__name__}.")
    return wrap(array.view(numpy.ndarray), CPU)


cdef object plain_values(data, set found, int depth):
    """`data` with its Tensors as arrays. Each item's NumPy dtype, or its type for a Python number, joins `found`."""
    if type(data) is float or type(data) is int or type(data) is bool:
        found.add(type(data))
    elif isinstance(data, (list, tuple, range)):
        if depth == MAX_NESTING:
            raise ShapeError(f"tensor: `data` contains itself, or is nested more than {depth} deep.")
        return [plain_values(item, found, depth + 1) for item in data]
    else:
        is_tensor = isinstance(data, Tensor)
        data = data.numpy(force=True) if is_tensor else numpy.asarray(data)
        found.add(data.dtype)
        if is_tensor and depth > 0 and data.size == 1:
            return data.reshape(())
    return data


cdef DType inferred_dtype(set found):
    each = [dtype_of_number(kind()) if type(kind) is type else dtype_of(numpy.empty(0, kind)) for kind in found]
    return reduce(dtypes.promote_types, each) if each else dtypes.float32


def tensor(data, *, dtype=None, device=None, requires_grad=False):
    """A copy of `data`: numbers, nested lists, an array or a tensor. Python's floats become float32."""
    found = set()
    try:
        array = numpy.array(plain_values(data, found, 0), order="C")
    except ValueError as error:
        if isinstance(error, PydlError):
            raise
        raise ShapeError(f"tensor: the nested lists in `data` must have equal lengths ({error})") from None
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"tensor: `data` must hold real numbers, but NumPy reads it as {array.dtype}.")
    cdef DType chosen = inferred_dtype(found) if dtype is None else chosen_dtype("tensor", dtype, None)
    if chosen.kind == INTEGER and array.size and found <= {int, float, bool}:
        require_in_range(array.min().item(), chosen)
        require_in_range(array.max().item(), chosen)
    with numpy.errstate(all="ignore"):
        return new_leaf(array.astype(chosen.numpy, copy=False), device, requires_grad)


def as_tensor(data, dtype=None, device=None):
    """Like `tensor`, but a tensor or an array is copied only if it has to be converted."""
    if isinstance(data, numpy.ndarray):
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return to(data, device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


cdef Tensor filled(str op, tuple shape, value, DType dtype, backend, requires_grad):
    array = backend.memory.empty(shape, dtype.numpy)
    if value is not None:
        if dtype_of_number(value) is None:
            raise DTypeError(f"{op}: `fill_value` must be a number, not {type(value).__name__}.")
        array[...] = exact_number_array(value, dtype, backend)
    cdef Tensor leaf = wrap(array, backend)
    return leaf.requires_grad_() if requires_grad else leaf


def full(size, fill_value, *, dtype=None, device=None, requires_grad=False):
    dtype = chosen_dtype("full", dtype, dtype_of_number(fill_value) or dtypes.float32)
    return filled("full", as_sizes("full", (size,)), fill_value, dtype, backend_for(device), requires_grad)


def full_like(input, fill_value, *, dtype=None, device=None, requires_grad=False):
    cdef Tensor like = require_tensor("full_like", "input", input)
    dtype, backend = chosen_dtype("full_like", dtype, like.dtype), backend_for(device, like.backend)
    return filled("full_like", shape_of(like), fill_value, dtype, backend, requires_grad)


cdef tuple constant_factories(str name, value):
    """The three ways to ask for a tensor of `value`: by shape, like another tensor, and as a method."""

    def by_shape(*size, dtype=None, device=None, requires_grad=False):
        dtype = chosen_dtype(name, dtype, dtypes.float32)
        return filled(name, as_sizes(name, size), value, dtype, backend_for(device), requires_grad)

    def as_method(self, *size, dtype=None, device=None, requires_grad=False):
        cdef Tensor like = require_tensor(name, "input", self)
        dtype, backend = chosen_dtype(name, dtype, like.dtype), backend_for(device, like.backend)
        return filled(name, as_sizes(name, size), value, dtype, backend, requires_grad)

    def like(input, *, dtype=None, device=None, requires_grad=False):
        shape = shape_of(require_tensor(f"{name}_like", "input", input))
        return as_method(input, shape, dtype=dtype, device=device, requires_grad=requires_grad)

    by_shape.__name__, like.__name__, as_method.__name__ = name, f"{name}_like", f"new_{name}"
    method(as_method)
    return by_shape, like


empty, empty_like = constant_factories("empty", None)
zeros, zeros_like = constant_factories("zeros", 0)
ones, ones_like = constant_factories("ones", 1)


def arange(start, end=None, step=1, *, dtype=None, device=None, requires_grad=False):
    """start, start + step, ... up to but not including `end`."""
    bounds = [0, start, step] if end is None else [start, end, step]
    start, end, step = bounds = [bound.item() if isinstance(bound, Tensor) else bound for bound in bounds]
    if not all(map(isfinite, bounds)) or step == 0 or (end - start) * step < 0:
        raise ArgumentError(f"arange: steps of {step} do not lead from {start} to {end}.")
    is_integral = all([isinstance(bound, (int, numpy.integer)) for bound in bounds])
    values = start + step * numpy.arange(-((start - end) // step) if is_integral else ceil((end - start) / step))
    dtype = chosen_dtype("arange", dtype, dtypes.int64 if is_integral else dtypes.float32)
    return new_leaf(values.astype((<DType>dtype).numpy, copy=False), device, requires_grad)


def construct(Tensor self not None, *data):
    """PyTorch's older spelling: `Tensor([1, 2])` holds those values as float32, and `Tensor(2, 3)` has that shape."""
    if len(data) == 1 and not isinstance(data[0], (int, numpy.integer, Size)):
        self.data = tensor(data[0], dtype=dtypes.float32)
    elif data:
        self.data = zeros(*data)


attach("__init__", construct)


cdef Tensor converted(Tensor source, DType dtype):
    return record("to", (source,), array_as(source, dtype), lambda grad: (grad,))


@method
def to(Tensor self not None, *targets, device=None, dtype=None, non_blocking=False, copy=False):
    """This tensor with another dtype or device, or those of another tensor. `non_blocking` is only a hint."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, (DType, type)):
            dtype = target
        else:
            device = target
    backend_for(device)
    dtype = chosen_dtype("to", dtype, self.dtype)
    if dtype is not self.dtype:
        return converted(self, dtype)
    return self.clone() if copy else self


@method
def cpu(Tensor self not None):
    return to(self, "cpu")


@method
def type_as(Tensor self not None, other):
    return to(self, require_tensor("type_as", "other", other))


cdef attach_cast(str name, dtype):
    attach(name, lambda self: to(self, dtype))


attach_cast("float", dtypes.float32)
attach_cast("double", dtypes.float64)
attach_cast("long", dtypes.int64)
attach_cast("int", dtypes.int32)
attach_cast("bool", dtypes.bool_)
