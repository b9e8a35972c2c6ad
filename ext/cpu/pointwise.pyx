"""Element-wise kernels on float arrays, with broadcasting."""
cimport numpy as cnp
from libc.stdint cimport uint32_t, uint64_t

from pydl._core.cpu._memory.array_cache cimport new_like
from pydl._core.cpu._runtime.native cimport Kernels, MapRows, write_real
from pydl._core.cpu._runtime.runtime cimport ceil_divide, kernels_for, run_spans, run_tasks
from pydl._core.cpu.memory cimport aligned, contiguous, data, empty, length

from sys import intern

import numpy

from pydl._core.cpu._runtime import special
from pydl._core.cpu.memory import assign

cnp.import_array()

cdef enum:
    MAX_DIMENSIONS = 64
    BLOCK = 1 << 12  # Fixed, so that a sum's order does not depend on the thread count.
    FEW_BLOCKS = 64
    FEW_ELEMENTS = 1 << 15  # Too few to share among threads.
    NAME_SLOTS = 512

cdef cnp.dtype DOUBLE = numpy.dtype(numpy.float64)
cdef ndarray NO_DOUBLES = numpy.empty(0, DOUBLE)


cdef dict list_maps():
    cdef const Kernels* kernels = kernels_for(NO_DOUBLES)
    positions = {}
    while kernels.maps[<int>len(positions)].name != NULL:
        positions[intern(kernels.maps[<int>len(positions)].name.decode())] = len(positions)
    return positions


cdef dict MAP_POSITIONS = list_maps()

# The same table by the names' addresses, which finds an interned one in a fraction of the time.
cdef void* known_names[NAME_SLOTS]
cdef int known_positions[NAME_SLOTS]


cdef inline size_t slot_of(str name) noexcept:
    return ((<size_t><void*>name >> 4) * 0x9E3779B1U >> 16) % NAME_SLOTS


for known, position in MAP_POSITIONS.items():
    known_names[slot_of(known)], known_positions[slot_of(known)] = <void*>known, position


# The result's axes, innermost first, after merging those that both operands cross in one stride.
cdef struct Walk:
    void (*map)(const MapRows*) noexcept nogil
    ptrdiff_t itemsize, size
    double u, v
    char* out
    char* a
    char* b
    bint is_update  # If so, `out` is `a`, strides and all. Otherwise it is contiguous.
    int ndim
    ptrdiff_t sizes[MAX_DIMENSIONS]
    ptrdiff_t a_strides[MAX_DIMENSIONS]  # Bytes; 0 along a broadcast axis.
    ptrdiff_t b_strides[MAX_DIMENSIONS]


cdef inline ptrdiff_t broadcast_stride(ndarray array, int from_end) noexcept:
    cdef int axis = cnp.PyArray_NDIM(array) - 1 - from_end
    return 0 if axis < 0 or length(array, axis) == 1 else cnp.PyArray_STRIDE(array, axis)


cdef void plan_walk(Walk* walk, ndarray out, ndarray a, ndarray b) noexcept:
    cdef int from_end, last = 0
    cdef ptrdiff_t size, a_stride, b_stride
    walk.out, walk.a, walk.b, walk.is_update = data(out), data(a), data(b), out is a
    walk.size, walk.sizes[0], walk.a_strides[0], walk.b_strides[0] = 1, 1, 0, 0
    walk.sizes[1], walk.a_strides[1], walk.b_strides[1] = 1, 0, 0
    for from_end in range(cnp.PyArray_NDIM(out)):
        size = length(out, cnp.PyArray_NDIM(out) - 1 - from_end)
        a_stride, b_stride = broadcast_stride(a, from_end), broadcast_stride(b, from_end)
        if size == 1:
            continue
        walk.size *= size
        if walk.sizes[last] > 1:
            if a_stride == walk.a_strides[last] * walk.sizes[last] and (
                b_stride == walk.b_strides[last] * walk.sizes[last]
            ):
                walk.sizes[last] *= size
                continue
            last += 1
        walk.sizes[last], walk.a_strides[last], walk.b_strides[last] = size, a_stride, b_stride
    walk.ndim = last + 1


cdef inline MapRows first_matrix(const Walk* walk) noexcept nogil:
    return MapRows(
        walk.sizes[1], walk.sizes[0], walk.out, walk.a, walk.b,
        walk.a_strides[0] != 0, walk.b_strides[0] != 0,
        walk.a_strides[1] if walk.is_update else walk.sizes[0] * walk.itemsize, walk.a_strides[1], walk.b_strides[1],
        walk.u, walk.v,
    )


cdef void map_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Walk* walk = <Walk*>job
    cdef ptrdiff_t rest, position, width = walk.sizes[0]
    cdef MapRows part = first_matrix(walk)
    cdef int axis
    while start < stop:
        part.a, part.b, rest = walk.a, walk.b, start
        for axis in range(walk.ndim):
            rest, position = rest // walk.sizes[axis], rest % walk.sizes[axis]
            part.a += position * walk.a_strides[axis]
            part.b += position * walk.b_strides[axis]
        part.out = <char*>part.a if walk.is_update else walk.out + start * walk.itemsize
        part.size, part.rows = min(width - start % width, stop - start), 1
        if part.size == width and walk.ndim > 1:  # Whole rows follow one another without more divisions.
            part.rows = min((stop - start) // width, walk.sizes[1] - start // width % walk.sizes[1])
        walk.map(&part)
        start += part.rows * part.size


cdef void map_matrix(void* job, ptrdiff_t task, void* scratch) noexcept nogil:
    """All of a walk of one or two axes. For a small one, cutting spans would take as long as the work."""
    cdef MapRows whole = first_matrix(<Walk*>job)
    (<Walk*>job).map(&whole)


cdef int map_into(ndarray out, str name, ndarray a, ndarray b, double u=0, double v=0) except -1:
    cdef size_t slot = slot_of(name)
    cdef int position = known_positions[slot] if known_names[slot] == <void*>name else MAP_POSITIONS.get(name, -1)
    cdef const Kernels* kernels = kernels_for(out)
    if position < 0 or kernels.maps[position].map == NULL:
        special.apply(out, name, a, b)
        return 0
    cdef Walk walk
    walk.map, walk.itemsize, walk.u, walk.v = kernels.maps[position].map, kernels.itemsize, u, v
    cdef bint unary = a is b
    if not (cnp.PyArray_ISALIGNED(a) and cnp.PyArray_ISALIGNED(b)):
        a = aligned(a)
        b = a if unary else aligned(b)
    plan_walk(&walk, out, a, b)
    cdef bint a_is_scattered = walk.a_strides[0] != 0 and walk.a_strides[0] != walk.itemsize
    cdef bint b_is_scattered = walk.b_strides[0] != 0 and walk.b_strides[0] != walk.itemsize
    if a_is_scattered or b_is_scattered:
        a = contiguous(a) if a_is_scattered else a
        b = a if unary else contiguous(b) if b_is_scattered else b
        plan_walk(&walk, out, a, b)
    if walk.ndim <= 2 and 0 < walk.size <= FEW_ELEMENTS:
        return run_tasks(map_matrix, &walk, 1, 0)
    return run_spans(map_span, &walk, walk.size, walk.size / 2.0)


cpdef ndarray unary(str name, ndarray x):
    """`name` is a row of EACH_MAP in native/simd/pointwise.h, or a function that special.pyx knows."""
    out = new_like(x)
    map_into(out, name, x, x)
    return out


cpdef ndarray binary(str name, ndarray x, ndarray y, tuple shape=None, ndarray out=None):
    """`x` and `y` have one dtype and broadcast to `shape`, which is x's by default.

    `out`, if given, is one of them: contiguous, of that shape, and apart from the other in memory.
    """
    if out is None:
        out = new_like(x) if shape is None else empty(shape, x.descr)
    map_into(out, name, x, y)
    return out


def with_numbers(str name, ndarray x not None, ndarray y not None, double u, double v, tuple shape=None):
    """`binary` for the functions that take numbers too."""
    out = new_like(x) if shape is None else empty(shape, x.descr)
    map_into(out, name, x, y, u, v)
    return out


cdef bint has_contiguous_rows(ndarray x) noexcept:
    """Whether the last axis that is longer than 1 is contiguous, and can be written to by a kernel."""
    cdef int axis = cnp.PyArray_NDIM(x) - 1
    while axis > 0 and length(x, axis) == 1:
        axis -= 1
    return cnp.PyArray_ISBEHAVED(x) and cnp.PyArray_STRIDE(x, axis) == cnp.PyArray_ITEMSIZE(x)


cpdef object update(str name, ndarray x, ndarray y):
    """x = name(x, y), where `y` broadcasts to `x` and does not overlap it. `name` is a row of EACH_MAP."""
    if cnp.PyArray_ISCARRAY(x) or (cnp.PyArray_NDIM(x) > 1 and has_contiguous_rows(x)):
        map_into(x, name, x, y)
    else:
        assign(x, binary(name, x, y))


ctypedef double (*Total)(ptrdiff_t, const void*) noexcept nogil


cdef struct Blocks:
    const Kernels* kernels
    ptrdiff_t size
    char* x
    char* out
    Total total
    double scale
    uint32_t threshold
    uint64_t seed


cdef int run_blocks(void (*task)(void*, ptrdiff_t, ptrdiff_t, void*) noexcept nogil, Blocks* job, ndarray x,
                    char* out, double cost_per_element) except -1:
    job.kernels, job.size, job.x, job.out = kernels_for(x), cnp.PyArray_SIZE(x), data(x), out
    return run_spans(task, job, ceil_divide(job.size, BLOCK), job.size * cost_per_element)


cdef void total_blocks(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Blocks* blocks = <Blocks*>job
    cdef ptrdiff_t block, first
    for block in range(start, stop):
        first = block * BLOCK
        (<double*>blocks.out)[block] = blocks.total(
            min(<ptrdiff_t>BLOCK, blocks.size - first), blocks.x + first * blocks.kernels.itemsize
        )


cdef double total_by_blocks(Total total, ndarray x, double cost_per_element) except? -1:
    cdef Blocks job
    cdef ptrdiff_t count = ceil_divide(cnp.PyArray_SIZE(x), BLOCK)
    cdef double few[FEW_BLOCKS]
    cdef ndarray many = empty((count,), DOUBLE) if count > FEW_BLOCKS else None
    cdef double* sums = &few[0] if many is None else <double*>data(many)
    job.total = total
    run_blocks(total_blocks, &job, contiguous(x), <char*>sums, cost_per_element)
    return kernels_for(NO_DOUBLES).sum(count, sums)


def sum_squares(ndarray x not None):
    """A float64 scalar."""
    return total_by_blocks(kernels_for(x).sum_squares, x, 1)  # An update's cost, so that both are cut alike.


cpdef ndarray sum_over(ndarray x, double count):
    """sum(x) / count as a 0-d array of x's dtype, summed in double precision."""
    cdef const Kernels* kernels = kernels_for(x)
    cdef ndarray out = empty((), x.descr)
    write_real(kernels, data(out), 0, total_by_blocks(kernels.sum, x, 0.5) / count)
    return out


cdef void drop_blocks(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Blocks* blocks = <Blocks*>job
    cdef ptrdiff_t block, first, offset
    for block in range(start, stop):
        first = block * BLOCK
        offset = first * blocks.kernels.itemsize
        blocks.kernels.dropout(
            min(<ptrdiff_t>BLOCK, blocks.size - first), blocks.out + offset, blocks.x + offset,
            blocks.scale, blocks.threshold, blocks.seed, first,
        )


def dropout(ndarray x not None, double probability, uint64_t seed):
    """Zero each element with `probability` and scale up the rest. The mask depends on `seed` and position alone."""
    cdef Blocks job
    job.scale = 1 / (1 - probability) if probability < 1 else 0
    job.threshold = <uint32_t>min(probability * 4294967296.0, 4294967295.0)
    job.seed = seed
    out = new_like(x)
    run_blocks(drop_blocks, &job, contiguous(x), data(out), 1)
    return out
