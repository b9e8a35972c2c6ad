"""PyTorch's rules for the dtype and the device of two operands."""
from pydl._core.dispatch.checks cimport on_one_device, require_tensor
from pydl._core.ops.creation cimport number_array
from pydl._core.tensor.dtypes cimport dtype as DType, dtype_of_number, promote_types
from pydl._core.tensor.tensor cimport wrap

import numpy

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.dtypes import get_default_dtype
from pydl.errors import DTypeError, kind_of


cdef DType result_dtype(Tensor tensor, DType other, int other_rank):
    """Ranks: 2 for a tensor with dimensions, 1 for a 0-d one, 0 for a number. A lower rank can change only the kind."""
    cdef int rank = 2 if tensor.array.ndim else 1
    if rank == other_rank:
        return promote_types(tensor.dtype, other)
    cdef DType major, minor
    major, minor = (tensor.dtype, other) if rank > other_rank else (other, tensor.dtype)
    return minor if minor.kind > major.kind else major


cdef Tensor constant_for(Tensor tensor, object number):
    cdef Tensor constant = wrap(number_array(number, tensor.dtype, tensor.backend), tensor.backend)
    constant.known_shape = ()
    return constant


cdef inline bint is_number(object value) noexcept:
    return type(value) is float or type(value) is int


cdef tuple promoted(str op, object first, object second, bint floating):
    if are_like_floats(first, second):
        return first, second
    if is_float_tensor(first) and is_number(second):
        return first, constant_for(first, second)
    if is_number(first) and is_float_tensor(second):
        return constant_for(second, first), second
    if not isinstance(first, Tensor):
        return promoted(op, require_tensor(op, "input", second), first, floating)[::-1]
    cdef Tensor other, tensor = first
    cdef DType dtype
    if isinstance(second, (Tensor, numpy.ndarray)):
        other = second if isinstance(second, Tensor) else from_numpy(second)
        if tensor.backend is not other.backend:
            tensor, other = on_one_device(op, tensor, other)
        dtype = tensor.dtype
        if other.dtype is not dtype:
            dtype = result_dtype(tensor, other.dtype, 2 if other.array.ndim else 1)
    else:
        other, dtype = None, dtype_of_number(second)
        if dtype is None:
            raise DTypeError(f"{op}: an operand must be a Tensor or a number, not {kind_of(second)}.")
        dtype = result_dtype(tensor, dtype, 0)
    if floating and dtype.kind != FLOATING:
        dtype = get_default_dtype()
    if other is None:
        other = wrap(number_array(second, dtype, tensor.backend), tensor.backend)
    return tensor if tensor.dtype is dtype else tensor.to(dtype), other if other.dtype is dtype else other.to(dtype)
