"""Single elements of an array, by their positions. Positions are contiguous int64 that have been checked."""
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uint64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.runtime cimport run_spans
from pydl._core.cpu.memory cimport contiguous, data, empty, indices, length, new_indices, stride
from pydl._core.tensor.shapes cimport MAX_DIMENSIONS

import numpy

cnp.import_array()


cdef extern from * nogil:
    enum: __ATOMIC_RELAXED
    void __atomic_store_n(int64_t* target, int64_t value, int order)


cdef struct Walk:
    const volatile int64_t* ids  # Each is read once, since another thread may be writing to them.
    int64_t* positions
    int last
    ptrdiff_t id_step
    uint64_t limit
    int64_t stray, has_stray
    const cnp.npy_intp* sizes
    ptrdiff_t steps[MAX_DIMENSIONS]  # 0 along the axis that the ids choose.


cdef void locate_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Walk* walk = <Walk*>job
    cdef ptrdiff_t at[MAX_DIMENSIONS]
    cdef ptrdiff_t i, count, rest = start, offset = 0, id_step = walk.id_step, step = walk.steps[walk.last]
    cdef const volatile int64_t* ids = walk.ids
    cdef int64_t* positions = walk.positions
    cdef uint64_t id, limit = walk.limit
    cdef int axis
    for axis in range(walk.last, -1, -1):
        at[axis], rest = rest % walk.sizes[axis], rest // walk.sizes[axis]
        offset += at[axis] * walk.steps[axis]
    while start < stop:
        axis = walk.last
        count = min(walk.sizes[axis] - at[axis], stop - start)
        for i in range(count):
            id = ids[start + i]
            if id >= limit:
                __atomic_store_n(&walk.stray, id, __ATOMIC_RELAXED)
                __atomic_store_n(&walk.has_stray, 1, __ATOMIC_RELAXED)
                return
            positions[start + i] = offset + i * step + <ptrdiff_t>id * id_step
        start, offset, at[axis] = start + count, offset + count * step, at[axis] + count
        while axis > 0 and at[axis] == walk.sizes[axis]:
            offset += walk.steps[axis - 1] - at[axis] * walk.steps[axis]
            at[axis], axis = 0, axis - 1
            at[axis] += 1


def flat_positions(ndarray ids not None, tuple shape, int axis):
    """A vector: for each of `ids`, the place in a flattened array of `shape` that has its own coordinates but for
    `axis`, where it has the id. Both have the same dimensions, at least one.

    The ids are int64, and not yet checked. With the vector comes None, or an id out of range that makes it useless.
    """
    ids = contiguous(ids)
    cdef ndarray positions = new_indices(cnp.PyArray_SIZE(ids))
    cdef Walk walk
    cdef ptrdiff_t step = 1
    cdef int each
    walk.ids, walk.positions, walk.sizes = indices(ids), indices(positions), cnp.PyArray_DIMS(ids)
    walk.last, walk.limit, walk.has_stray = len(shape) - 1, shape[axis], False
    for each in range(walk.last, -1, -1):
        walk.steps[each] = step
        step *= <ptrdiff_t>shape[each]
    walk.id_step, walk.steps[axis] = walk.steps[axis], 0
    run_spans(locate_span, &walk, length(positions, 0), 2.0 * length(positions, 0))
    return positions, walk.stray if walk.has_stray else None


cdef void unravel_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Walk* walk = <Walk*>job
    cdef ptrdiff_t i, rest
    cdef int axis
    for i in range(start, stop):
        rest, row = walk.ids[i], walk.positions + i * (walk.last + 1)
        for axis in range(walk.last, 0, -1):
            row[axis], rest = rest % walk.sizes[axis], rest // walk.sizes[axis]
        row[0] = rest


def coordinates(ndarray mask not None):
    """A row for each true element, in order."""
    cdef ndarray flat = numpy.flatnonzero(mask), rows = empty((len(flat), mask.ndim), flat.descr)
    cdef Walk walk
    walk.ids, walk.positions, walk.sizes, walk.last = indices(flat), indices(rows), mask.shape, mask.ndim - 1
    run_spans(unravel_span, &walk, len(flat) if mask.ndim else 0, 5.0 * rows.size)
    return rows


cdef struct Taking:
    const char* elements
    const int64_t* positions
    char* out
    ptrdiff_t itemsize


cdef void take_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Taking t = (<Taking*>job)[0]
    cdef ptrdiff_t i
    if t.itemsize == 4:
        for i in range(start, stop):
            (<uint32_t*>t.out)[i] = (<const uint32_t*>t.elements)[t.positions[i]]
    else:
        for i in range(start, stop):
            (<uint64_t*>t.out)[i] = (<const uint64_t*>t.elements)[t.positions[i]]


def take(ndarray array not None, ndarray positions not None):
    """The elements of a contiguous `array` at a vector of `positions` in its flattened form."""
    if cnp.PyArray_ITEMSIZE(array) not in (4, 8) or not cnp.PyArray_ISALIGNED(array):
        return array.reshape(-1)[positions]
    cdef ndarray out = empty((length(positions, 0),), array.descr)
    cdef Taking taking = Taking(data(array), indices(positions), data(out), cnp.PyArray_ITEMSIZE(array))
    run_spans(take_span, &taking, length(positions, 0), 2.0 * length(positions, 0))
    return out


def select(ndarray array not None, tuple index not None, Py_ssize_t axis):
    """array[index], which is not yet checked. `axis` is that of its only array if the rest takes everything, or -1."""
    if axis > 0 and cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_SIZE(array):
        return array.take(index[axis], axis)  # Indexing would lay the result out with that axis first.
    return array[index]


def put_in_order(ndarray array not None, index, values):
    """array[index] = values, for a checked `index` that has arrays. Of several for one place, the last stays."""
    array[index] = values


ctypedef fused Number:
    float
    double
    int64_t


cdef int combine(str name, Number* vector, const int64_t* positions, ndarray values) except -1:
    cdef const Number* sent = <Number*>data(values)
    cdef ptrdiff_t i, count = length(values, 0), step = stride(values, 0)
    cdef bint adds = name == "add", assigns = name == "assign", wants_maxima = name == "maximum"
    cdef Number old, new
    for i in range(count):
        old, new = vector[positions[i]], sent[i * step]
        if adds and Number is int64_t:
            new = <Number>(<uint64_t>old + <uint64_t>new)
        elif adds:
            new += old
        elif not assigns and (Number is int64_t or new == new):
            new = (new if new > old else old) if wants_maxima else (new if new < old else old)
        vector[positions[i]] = new
    return 0


def combine_at(str name, ndarray vector not None, ndarray positions not None, ndarray values not None):
    """In turn, "assign" or "add" each value at its position, or keep the "maximum" or "minimum". A NaN wins."""
    cdef int type = cnp.PyArray_TYPE(vector)
    cdef bint are_alike = values.dtype == vector.dtype and cnp.PyArray_SAMESHAPE(values, positions)
    if are_alike and cnp.PyArray_ISCARRAY(vector) and cnp.PyArray_ISALIGNED(values):
        positions = contiguous(positions)
        if type == cnp.NPY_FLOAT32:
            return combine(name, <float*>data(vector), indices(positions), values)
        if type == cnp.NPY_FLOAT64:
            return combine(name, <double*>data(vector), indices(positions), values)
        if type == cnp.NPY_INT64:
            return combine(name, <int64_t*>data(vector), indices(positions), values)
    if name == "assign":
        return put_in_order(vector, positions, values)
    with numpy.errstate(all="ignore"):
        getattr(numpy, name).at(vector, positions, values)
