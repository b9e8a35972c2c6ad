"""Host arrays. Large buffers are kept for the next step: touching fresh pages costs more than most kernels."""
cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF, _Py_REFCNT
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from posix.stdlib cimport posix_memalign

from pydl._core.cpu.poison cimport poison, unpoison
from pydl._core.cpu.copying cimport copy_into
from pydl._core.cpu.runtime cimport run_spans
from pydl._core.shapes cimport shared_shape

import numpy

from pydl.errors import OutOfMemoryError, ShapeError

cnp.import_array()


cdef extern from *:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define prefer_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define prefer_huge_pages(start, size) ((void)0)
    #endif
    """
    void prefer_huge_pages(void* start, size_t size)
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, void*)


cdef enum:
    MAX_DIMENSIONS = 25  # As for a tensor.
    MAX_VIEWED_DIMENSIONS = 64  # NumPy's own limit.
    CACHE_LINE = 64
    HUGE_PAGE = 2 << 20
    SMALLEST_CACHED = 1 << 10  # NumPy's own allocator is quicker below this.
    LARGEST_QUICK_COPY = 1 << 16  # NumPy's copy is slow to start, but it releases the GIL.
    CACHE_LIMIT = 512 << 20
    SIZE_CLASSES = 4 * 64

# Guarded by the GIL. A free buffer's first word points at the next one of its size class.
cdef void* free_lists[SIZE_CLASSES]
cdef size_t cached = 0
cdef size_t allocated = 0

cdef cnp.dtype INDEX = numpy.dtype(numpy.int64)


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(4096)
cdef class Buffer:
    """Owns the memory of one array, and returns it to the cache when the last view has gone."""

    cdef void* start
    cdef size_t size
    cdef int size_class

    def __dealloc__(self):
        global cached
        if self.start == NULL or self.size > CACHE_LIMIT:
            free(self.start)
            return
        if cached + self.size > CACHE_LIMIT:
            empty_cache()
        (<void**>self.start)[0] = free_lists[self.size_class]
        free_lists[self.size_class] = self.start
        cached += self.size
        poison(<char*>self.start + sizeof(void*), self.size - sizeof(void*))


cpdef void empty_cache() noexcept:
    global cached
    cdef void* start
    for size_class in range(<int>SIZE_CLASSES):
        while free_lists[size_class] != NULL:
            start = free_lists[size_class]
            free_lists[size_class] = (<void**>start)[0]
            free(start)
    cached = 0


def cached_bytes():
    return cached


def allocated_bytes():
    """The sizes of all arrays made here so far, freed or not."""
    return allocated


def synchronize():
    """Wait for the kernels that have been started. On this device a kernel has finished when it returns."""


cdef Buffer take_buffer(size_t size):
    global cached
    # Four size classes to each doubling, so that a buffer fits next step's slightly different batch.
    cdef int shift = 0
    while (size - 1) >> shift >= 8:
        shift += 1
    cdef size_t units = ((size - 1) >> shift) + 1
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.size = units << shift
    buffer.size_class = 4 * shift + <int>units - 5
    buffer.start = free_lists[buffer.size_class]
    if buffer.start != NULL:
        free_lists[buffer.size_class] = (<void**>buffer.start)[0]
        cached -= buffer.size
        unpoison(buffer.start, size)
        return buffer
    cdef size_t alignment = HUGE_PAGE if size >= HUGE_PAGE else CACHE_LINE
    if posix_memalign(&buffer.start, alignment, buffer.size) != 0:
        empty_cache()
        if posix_memalign(&buffer.start, alignment, buffer.size) != 0:
            buffer.start = NULL
            raise OutOfMemoryError(f"Could not allocate {size:,} bytes.")
    if size >= HUGE_PAGE:
        prefer_huge_pages(buffer.start, buffer.size // HUGE_PAGE * HUGE_PAGE)
    poison(<char*>buffer.start + size, buffer.size - size)
    return buffer


cpdef ndarray empty(tuple shape, cnp.dtype dtype):
    global allocated
    cdef cnp.npy_intp sizes[MAX_DIMENSIONS]
    cdef int axis, ndim = len(shape)
    cdef double size = dtype.itemsize  # A double cannot overflow, and is exact for any size that could fit.
    cdef double extent = size
    if ndim > MAX_DIMENSIONS:
        raise ShapeError(f"A tensor has at most {<int>MAX_DIMENSIONS} dimensions, not {ndim}.")
    for axis in range(ndim):
        try:
            sizes[axis] = shape[axis]
        except OverflowError:
            sizes[axis] = -1
        if sizes[axis] < 0:
            raise ShapeError(f"The shape {shape} has a size that is negative or too large.")
        size, extent = size * sizes[axis], extent * max(sizes[axis], 1)
    if size == 0 and extent >= 2.0 ** 62:  # Even an empty array's strides must fit.
        raise ShapeError(f"The shape {shape} has sizes that are too large.")
    if size > 2.0 ** 52:
        raise OutOfMemoryError(f"An array of shape {shape} needs {size:.3g} bytes.")
    allocated += <size_t>size
    cdef Buffer buffer = take_buffer(<size_t>size) if size >= SMALLEST_CACHED else None
    Py_INCREF(dtype)  # NumPy steals this reference.
    if buffer is None:
        return PyArray_NewFromDescr(<PyTypeObject*>ndarray, dtype, ndim, sizes, NULL, NULL, 0, NULL)
    cdef ndarray array = PyArray_NewFromDescr(
        <PyTypeObject*>ndarray, dtype, ndim, sizes, NULL, buffer.start, cnp.NPY_ARRAY_CARRAY, NULL
    )
    cnp.set_array_base(array, buffer)
    return array


cdef void clear_bytes(void* memory, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    memset(<char*>memory + start, 0, stop - start)


cpdef ndarray zeros(tuple shape, cnp.dtype dtype):
    cdef ndarray array = empty(shape, dtype)
    run_spans(clear_bytes, data(array), cnp.PyArray_NBYTES(array), cnp.PyArray_NBYTES(array) / 16.0)
    return array


cdef ndarray new_indices(Py_ssize_t size):
    return empty((size,), INDEX)


cpdef ndarray copy(ndarray array):
    cdef ndarray result = empty(shared_shape(array), array.descr)
    if cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_NBYTES(array) <= LARGEST_QUICK_COPY:
        memcpy(data(result), data(array), cnp.PyArray_NBYTES(array))
    else:
        copy_into(result, array)
    return result


def broadcast(ndarray array not None, tuple shape not None):
    """A read-only view of `shape`. `array` has as many dimensions, each of the same size or else of size 1."""
    cdef cnp.npy_intp sizes[MAX_VIEWED_DIMENSIONS]
    cdef cnp.npy_intp strides[MAX_VIEWED_DIMENSIONS]
    cdef cnp.dtype dtype = array.descr
    cdef int axis, ndim = cnp.PyArray_NDIM(array)
    for axis in range(ndim):
        sizes[axis] = shape[axis]
        strides[axis] = cnp.PyArray_STRIDE(array, axis) if length(array, axis) == sizes[axis] else 0
    Py_INCREF(dtype)  # NumPy steals this reference.
    cdef ndarray view = PyArray_NewFromDescr(<PyTypeObject*>ndarray, dtype, ndim, sizes, strides, data(array), 0, NULL)
    cnp.set_array_base(view, array)
    return view


cdef ndarray window(ndarray array, int axis, ptrdiff_t start, ptrdiff_t size):
    cdef cnp.npy_intp sizes[MAX_VIEWED_DIMENSIONS]
    cdef cnp.dtype dtype = <cnp.dtype>cnp.PyArray_DESCR(array)
    cdef int ndim = cnp.PyArray_NDIM(array)
    if not 0 <= axis < ndim or size < 0 or start + size > length(array, axis):
        raise ShapeError(f"An array of shape {shape_of(array)} has no {size} items from {start} along axis {axis}.")
    memcpy(sizes, cnp.PyArray_DIMS(array), ndim * sizeof(cnp.npy_intp))
    sizes[axis] = size
    cdef char* first = data(array) + (start * cnp.PyArray_STRIDE(array, axis) if size else 0)
    Py_INCREF(dtype)  # NumPy steals this reference.
    cdef ndarray view = PyArray_NewFromDescr(
        <PyTypeObject*>ndarray, dtype, ndim, sizes, cnp.PyArray_STRIDES(array), first,
        cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(view, array)
    return view


def split(ndarray array not None, int axis, sizes):
    """Consecutive views along `axis`, one of each of `sizes`."""
    cdef ptrdiff_t size, start = 0
    views = []
    for size in sizes:
        views.append(window(array, axis, start, size))
        start += size
    return views


def concatenate(list parts not None, int axis, tuple shape not None, cnp.dtype dtype not None):
    """A new array of `shape`, which the sizes of `parts` along `axis` add up to."""
    cdef ndarray part, result = empty(shape, dtype)
    cdef ptrdiff_t row, width, start = 0, rows = cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(result), axis)
    cdef ptrdiff_t step = cnp.PyArray_STRIDE(result, axis), pitch = step * length(result, axis)
    if cnp.PyArray_SIZE(result) == 0:
        return result
    for part in parts:
        width = length(part, axis) * step
        is_quick = width >= CACHE_LINE and rows * width <= LARGEST_QUICK_COPY
        if is_quick and cnp.PyArray_ISCARRAY_RO(part) and cnp.PyArray_TYPE(part) == dtype.type_num:
            for row in range(rows):
                memcpy(data(result) + row * pitch + start * step, data(part) + row * width, width)
        else:
            copy_into(window(result, axis, start, length(part, axis)), part)
        start += length(part, axis)
    return result


cpdef ndarray contiguous(ndarray array):
    return array if cnp.PyArray_ISCARRAY_RO(array) else copy(array)


cdef ndarray aligned(ndarray array):
    return array if cnp.PyArray_ISALIGNED(array) else copy(array)


cdef ndarray with_contiguous_rows(ndarray matrix):
    return matrix if cnp.PyArray_ISALIGNED(matrix) and stride(matrix, 1) == 1 else contiguous(matrix)


def is_exclusive(ndarray array not None):
    """Whether `array` is contiguous and writable, and no other array can reach its memory."""
    if not cnp.PyArray_ISCARRAY(array):
        return False
    cdef PyObject* owner = cnp.PyArray_BASE(array)
    while owner != NULL:
        if _Py_REFCNT(owner) > 1:
            return False
        if type(<object>owner) is not ndarray:
            return type(<object>owner) is Buffer
        array = <ndarray>owner
        owner = cnp.PyArray_BASE(array)
    return cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA)


def is_writable(ndarray array not None):
    return cnp.PyArray_ISWRITEABLE(array)


def address(ndarray array not None):
    return <size_t>data(array)


def to_host(ndarray array not None):
    return array


def from_host(ndarray array not None):
    return array
