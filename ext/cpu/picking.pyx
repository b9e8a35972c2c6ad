"""Single elements of an array, by their positions. Positions are contiguous int64 that have been checked."""
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uint64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.runtime cimport run_spans
from pydl._core.cpu.memory cimport data, empty, indices, length, new_indices
from pydl._core.tensor.shapes cimport MAX_DIMENSIONS

cnp.import_array()


cdef struct Walk:
    const int64_t* ids
    int64_t* positions
    int last
    ptrdiff_t id_step
    const cnp.npy_intp* sizes
    ptrdiff_t steps[MAX_DIMENSIONS]  # 0 along the axis that the ids choose.


cdef void locate_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Walk* walk = <Walk*>job
    cdef ptrdiff_t at[MAX_DIMENSIONS]
    cdef ptrdiff_t i, count, rest = start, offset = 0, id_step = walk.id_step, step = walk.steps[walk.last]
    cdef int axis
    for axis in range(walk.last, -1, -1):
        at[axis], rest = rest % walk.sizes[axis], rest // walk.sizes[axis]
        offset += at[axis] * walk.steps[axis]
    while start < stop:
        axis = walk.last
        count = min(walk.sizes[axis] - at[axis], stop - start)
        for i in range(count):
            walk.positions[start + i] = offset + i * step + walk.ids[start + i] * id_step
        start, offset, at[axis] = start + count, offset + count * step, at[axis] + count
        while axis > 0 and at[axis] == walk.sizes[axis]:
            offset += walk.steps[axis - 1] - at[axis] * walk.steps[axis]
            at[axis], axis = 0, axis - 1
            at[axis] += 1


def flat_positions(ndarray ids not None, tuple shape, int axis):
    """A vector: for each of `ids`, the place in a flattened array of `shape` that has its own coordinates but for
    `axis`, where it has the id. Both have the same dimensions, at least one."""
    cdef ndarray positions = new_indices(cnp.PyArray_SIZE(ids))
    cdef Walk walk
    cdef ptrdiff_t step = 1
    cdef int each
    walk.ids, walk.positions, walk.sizes = indices(ids), indices(positions), cnp.PyArray_DIMS(ids)
    walk.last = len(shape) - 1
    for each in range(walk.last, -1, -1):
        walk.steps[each] = step
        step *= <ptrdiff_t>shape[each]
    walk.id_step, walk.steps[axis] = walk.steps[axis], 0
    run_spans(locate_span, &walk, length(positions, 0), 2.0 * length(positions, 0))
    return positions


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
