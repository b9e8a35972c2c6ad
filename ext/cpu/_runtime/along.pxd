from numpy cimport ndarray

from pydl._core.cpu._runtime.columns cimport ColumnKernel


# An array seen as (outer, height, inner), where the middle stands for some neighbouring axes.
cdef struct Span:
    ptrdiff_t outer, height, inner


cdef Span span_of(ndarray array, int first_axis, int last_axis) noexcept

# Whether the functions below take it: it is not empty, and any rows are many and at most `longest_row` long.
cdef bint suits_columns(Span span, ptrdiff_t longest_row) noexcept

# `x` and `grad` are contiguous floats of one shape. `grad` and `positions` may be None. A cost is for one element.

# To an `out` like x, going from the last row to the first if `backwards`.
cdef int map_along(
    ColumnKernel kernel, Span span, ndarray out, ndarray x, ndarray grad, bint backwards, double cost
) except -1

# To an `out` and `positions` of (outer, inner).
cdef int reduce_along(ColumnKernel kernel, Span span, ndarray out, ndarray positions, ndarray x, double cost) except -1
