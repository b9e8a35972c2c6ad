from pydl._core.tensor.tensor cimport Tensor


# Two operands (Tensors, arrays or numbers) as Tensors of their promoted dtype, which is a float if `floating`.
cdef tuple promoted(str op, object first, object second, bint floating)

# A Python number as a 0-d tensor of `tensor`'s float dtype, which must never be written to.
cdef Tensor constant_for(Tensor tensor, object number)
