from pydl._core.cpu._int8.matrix cimport Matrix
from pydl._core.tensor.tensor cimport Tensor


cdef bint is_int8(object weight) except -1

# The arrays of an Int8Operand, checked. Unless it is `for_lookup`, it has to be laid out for products.
cdef Matrix matrix_of(str op, object weight, bint for_lookup=*)

# `input`, if it is (..., columns) and `bias` is None or (rows,).
cdef Tensor checked_input(str op, object input, Matrix matrix, object bias)
