cimport cython

from pydl._core.tensor.dtypes cimport dtype as DType


@cython.final
cdef class SparseRows:
    cdef object ids  # (count,) int64: distinct, ascending, in range, and never written to.
    cdef object rows  # (count, *full_shape[1:]), contiguous.
    cdef tuple full_shape
    cdef object backend
    cdef readonly DType dtype
    """The type of the rows' elements."""

    # dense += self, for a contiguous array of the full shape.
    cdef add_to(self, object dense)


cdef SparseRows sparse_rows(object ids, object rows, tuple full_shape, object backend)

# The sum of one or more gradients of the same tensor.
cdef SparseRows merge(list parts)
