cimport cython
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels


# A matrix whose row i is, bit for bit, distinct[slots[i]].
@cython.final
cdef class Repeats:
    cdef const Kernels* kernels
    cdef ndarray distinct, slots

    # `results` starts with a row for each distinct one. Make it a row for each of the matrix's, in place.
    cdef int spread(self, ndarray results) except -1

    # For each distinct row, the sum of the rows of `grads` where it stands. They take the place of its first rows.
    cdef ndarray merge(self, ndarray grads)

    # The id of each distinct row, from that of each row. None if equal rows have different ids.
    cdef ndarray distinct_ids(self, ndarray ids)


# None unless they would save time in the product of `matrix` with `outputs` columns, and perhaps in its gradients.
cdef Repeats find_repeats(ndarray matrix, ptrdiff_t outputs, bint with_gradients)
