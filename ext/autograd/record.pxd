cimport cython
from cpython.object cimport PyObject

from pydl._core.tensor.tensor cimport Tensor


# A gradient that is cheaper to add to a total than to build: `add_to(total)` does so, on a contiguous array.
@cython.final
cdef class Deferred:
    cdef object add_to


# The gradient `left @ right`, not yet multiplied, for a tensor whose own rule will read only some of its columns.
@cython.final
cdef class ColumnProduct:
    cdef object left
    cdef object right


cdef ColumnProduct column_product(object left, object right)

# Say, or ask, that the Rule of a tracked `tensor` takes a ColumnProduct as well as an array.
cdef void accept_products(Tensor tensor) noexcept
cdef bint accepts_products(Tensor tensor) noexcept


# In place of a gradient whose rows have ids: rows that add up to the same for each id. `ids` are theirs.
@cython.final
cdef class RowSums:
    cdef object ids
    cdef object rows


# Say that the rule of a tracked `tensor`, whose rows have these `ids`, takes RowSums as well as an array.
cdef void accept_row_sums(Tensor tensor, object ids) noexcept

# Say that the rule of an op with several outputs has a second parameter, `ids=None`. When the engine gives it those of
# the first input's rows, it may return RowSums for that input.
cdef void offer_row_sums(Tensor output) noexcept

cpdef bint is_grad_enabled() noexcept

# Raise unless `grad` (a Tensor, SparseRows or None) fits `tensor`.
cdef int check_grad(Tensor tensor, object grad) except -1

# Whether `tensor`, which may be None, requires a gradient; and whether an op on it would now be recorded.
cdef bint is_tracked(Tensor tensor) except -1
cdef bint needs_grad(Tensor tensor) except -1

# Wrap `result`, and record its gradient rule if any of `inputs` (Tensors or None) needs one.
#
# rule(grad) returns a sequence with an item for each input: an array, SparseRows, Deferred or None. The engine sums
# an array over broadcast axes and casts it. A rule must not write to `grad`, and must capture arrays, never Tensors.
# `reads` lists the Tensors (or None) whose memory it reads. A rule that reads any is freed once it has run.
cdef Tensor record(str name, tuple inputs, object result, object rule, tuple reads=*, bint reads_result=*)


# Borrowed references, in place of a tuple.
cdef struct FewInputs:
    PyObject* items[3]
    Py_ssize_t count


cdef inline FewInputs one(Tensor x) noexcept:
    return FewInputs([<PyObject*>x, NULL, NULL], 1)


cdef inline FewInputs two(Tensor a, Tensor b) noexcept:
    return FewInputs([<PyObject*>a, <PyObject*>b, NULL], 2)


cdef inline FewInputs three(Tensor a, Tensor b, Tensor c) noexcept:
    return FewInputs([<PyObject*>a, <PyObject*>b, <PyObject*>c], 3)


cdef enum:
    READS_FIRST = 1
    READS_SECOND = 2
    READS_RESULT = 4

# The same for the ops that models call most, for which two tuples would be a tenth of the work. `reads` sums READS_.
cdef Tensor record_few(str name, FewInputs inputs, object result, object rule, int reads)

# The same for a `result` that shares `source`'s memory.
cdef Tensor record_view(str name, Tensor source, object result, object rule)

# Make new Tensors the outputs of one node, whose rule gets a list: each output's gradient, or None.
cdef object record_outputs(str name, tuple inputs, list outputs, object rule, tuple reads)

cdef Tensor view_of(Tensor source, object array)

# After an in-place write to `target`: take over the history of `written`, which describes its new value.
cdef int adopt_history(Tensor target, Tensor written) except -1
