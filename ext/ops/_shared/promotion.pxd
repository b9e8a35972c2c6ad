from pydl._core.tensor.dtypes cimport FLOATING
from pydl._core.tensor.tensor cimport Tensor


# Two operands (Tensors, arrays or numbers) as Tensors of their promoted dtype, which is a float if `floating`.
cdef tuple promoted(str op, object first, object second, bint floating)

# A Python number as a 0-d tensor of `tensor`'s float dtype, which must never be written to.
cdef Tensor constant_for(Tensor tensor, object number)


cdef inline bint is_float_tensor(object value) noexcept:
    return isinstance(value, Tensor) and (<Tensor>value).dtype.kind == FLOATING


cdef inline bint are_like_floats(object first, object second) noexcept:
    if not (is_float_tensor(first) and isinstance(second, Tensor)):
        return False
    return (<Tensor>first).dtype is (<Tensor>second).dtype and (<Tensor>first).backend is (<Tensor>second).backend
