cimport cython

from pydl._core.autograd.accumulator cimport Lazy
from pydl._core.autograd.rule cimport Context


# function(total) adds the gradient to a contiguous array. Slicing a large tensor many times then builds no full-size
# array for each slice.
cdef Lazy deferred(object function)

# The gradient `left.T @ right` of a weight. When a loop uses one weight on many small batches, their rows are stacked
# and multiplied once: that is one pass over the weight's gradient instead of two for each use.
cdef Lazy row_product(object left, object right, Context context)

# Whether a product of such a factor is never stacked with others, so that a rule may as well multiply it out.
cdef bint is_too_tall(object factor) except -1


# The part of a gradient that a rule has said it `reads_only`. That rule gets this object in place of an array.
@cython.final
cdef class Partial(Lazy):
    cdef readonly object values
    cdef object places


cdef Partial partial_gradient(object values, object places)
