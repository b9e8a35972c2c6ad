"""Memory for host arrays, kept from one step to the next: touching fresh pages costs more than most kernels.

The small arrays made last are kept whole, since making and freeing one costs more than a small kernel. They stay on a
shelf even while in use, and one to which only its shelf refers is free.
"""
cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF, _Py_REFCNT
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign

from pydl._core.cpu.blocks cimport LINE_BYTES
from pydl._core.cpu.poison cimport GUARD_BYTES, poison, unpoison

from pydl.errors import OutOfMemoryError

cnp.import_array()


cdef extern from *:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define prefer_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define prefer_huge_pages(start, size) ((void)0)
    #endif
    #define is_weakly_held(array) (((PyArrayObject_fields*)(array))->weakreflist != NULL)
    """
    bint is_weakly_held(PyObject* array)
    void prefer_huge_pages(void* start, size_t size)
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, void*)


cdef enum:
    HUGE_PAGE = 2 << 20
    CACHE_LIMIT = 512 << 20
    SIZE_CLASSES = 4 * 64
    LARGEST_SHELVED = 32 << 10
    SHELVES = 128
    SHELF_LENGTH = 6

# All guarded by the GIL. A free buffer's first word points at the next one of its size class.
cdef void* free_lists[SIZE_CLASSES]
cdef size_t cached = 0
cdef PyObject* shelves[SHELVES][SHELF_LENGTH]  # By a hash of shape and dtype. The one handed out last comes first.
cdef size_t allocated = 0


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(4096)
cdef class Buffer:
    """Owns the memory of one array, and returns it to the cache when the last view has gone."""

    cdef void* start
    cdef size_t size
    cdef int size_class
    cdef bint is_shelved

    def __dealloc__(self):
        global cached
        if self.start == NULL or self.size > CACHE_LIMIT:
            free(self.start)
            return
        if cached + self.size > CACHE_LIMIT:
            free_buffers()
        unpoison(self.start, sizeof(void*))  # The array may have been shorter than the link.
        (<void**>self.start)[0] = free_lists[self.size_class]
        free_lists[self.size_class] = self.start
        cached += self.size
        poison(<char*>self.start + sizeof(void*), self.size - sizeof(void*))


cdef void free_buffers() noexcept:
    global cached
    cdef void* start
    for size_class in range(<int>SIZE_CLASSES):
        while free_lists[size_class] != NULL:
            start = free_lists[size_class]
            free_lists[size_class] = (<void**>start)[0]
            free(start)
    cached = 0


cdef Buffer take_buffer(size_t size):
    global cached
    # Four size classes to each doubling, so that a buffer fits next step's slightly different batch.
    cdef int shift = 0
    cdef size_t last = max(size, <size_t>LINE_BYTES) - 1
    while last >> shift >= 8:
        shift += 1
    cdef size_t units = (last >> shift) + 1
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.size = units << shift
    buffer.size_class = 4 * shift + <int>units - 5
    buffer.start = free_lists[buffer.size_class]
    if buffer.start != NULL:
        free_lists[buffer.size_class] = (<void**>buffer.start)[0]
        cached -= buffer.size
        unpoison(buffer.start, size)
        return buffer
    cdef size_t alignment = HUGE_PAGE if size >= HUGE_PAGE else LINE_BYTES
    if posix_memalign(&buffer.start, alignment, buffer.size) != 0:
        free_all()
        if posix_memalign(&buffer.start, alignment, buffer.size) != 0:
            buffer.start = NULL
            raise OutOfMemoryError(f"Could not allocate {size:,} bytes.")
    if size >= HUGE_PAGE:
        prefer_huge_pages(buffer.start, buffer.size // HUGE_PAGE * HUGE_PAGE)
    poison(<char*>buffer.start + size, buffer.size - size)
    return buffer


cdef inline bint is_spare(PyObject* array, int ndim, const cnp.npy_intp* sizes, cnp.dtype dtype) noexcept:
    if array == NULL or _Py_REFCNT(array) > 1 or is_weakly_held(array):
        return False
    if cnp.PyArray_NDIM(<ndarray>array) != ndim or <void*>cnp.PyArray_DESCR(<ndarray>array) != <void*>dtype:
        return False
    for axis in range(ndim):
        if cnp.PyArray_DIM(<ndarray>array, axis) != sizes[axis]:
            return False
    return cnp.PyArray_ISCARRAY(<ndarray>array) and cached_references(<object>array) > 0


cdef inline PyObject* put_first(PyObject** shelf, PyObject* array, int place) noexcept:
    """Move along those before `place`. Returns the array that was there."""
    cdef int at
    for at in range(place + 1):
        array, shelf[at] = shelf[at], array
    return array


cdef void let_go(PyObject* array) noexcept:
    """Only once it is off its shelf, since freeing it may run any code."""
    if array != NULL:
        if cached_references(<object>array) > 0:  # NumPy's __setstate__ can give an array other memory.
            (<Buffer>cnp.PyArray_BASE(<ndarray>array)).is_shelved = False
        Py_XDECREF(array)


cdef ndarray new_array(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size):
    global allocated
    cdef size_t mixed = dtype.type_num
    cdef int axis, place
    allocated += size
    for axis in range(ndim):
        mixed = (mixed + sizes[axis]) * 0x9E3779B97F4A7C15ULL
    cdef PyObject** shelf = shelves[(mixed >> 40 if ndim else mixed) % SHELVES]
    # The sanitizer could not tell when a shelved array is free.
    cdef bint is_small = size <= LARGEST_SHELVED and GUARD_BYTES == 0
    for place in range(<int>SHELF_LENGTH if is_small else 0):
        if is_spare(shelf[place], ndim, sizes, dtype):
            return <ndarray>put_first(shelf, shelf[place], place)
    cdef Buffer buffer = take_buffer(size)
    Py_INCREF(dtype)  # NumPy steals this reference.
    cdef ndarray array = PyArray_NewFromDescr(
        <PyTypeObject*>ndarray, dtype, ndim, sizes, NULL, buffer.start, cnp.NPY_ARRAY_CARRAY, NULL
    )
    cnp.set_array_base(array, buffer)
    if is_small:
        Py_INCREF(array)
        buffer.is_shelved = True
        let_go(put_first(shelf, <PyObject*>array, SHELF_LENGTH - 1))
    return array


cdef ndarray new_like(ndarray array):
    cdef size_t size = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        size *= cnp.PyArray_DIM(array, axis)
    return new_array(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), <cnp.dtype>cnp.PyArray_DESCR(array), size)


cdef int cached_references(object array) noexcept:
    cdef PyObject* owner = cnp.PyArray_BASE(<ndarray>array) if cnp.PyArray_CheckExact(array) else NULL
    return (<Buffer>owner).is_shelved if owner != NULL and type(<object>owner) is Buffer else -1


cdef size_t allocated_size() noexcept:
    return allocated


cdef size_t cached_size() noexcept:
    return cached


cdef int free_all() except -1:
    cdef int shelf
    for shelf in range(<int>SHELVES):
        for _ in range(<int>SHELF_LENGTH):
            let_go(put_first(shelves[shelf], NULL, SHELF_LENGTH - 1))
    free_buffers()
    return 0
