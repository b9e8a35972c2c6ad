from pydl._core.tensor cimport Tensor


# Two operands (Tensors, arrays or numbers) as Tensors of their promoted dtype, which is a float if `floating`.
cdef tuple promoted(str op, object first, object second, bint floating)
