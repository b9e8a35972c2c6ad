"""New host arrays. Small ones are reused whole, since making and freeing one costs more than a small kernel.

They stay in the cache even while in use, and one to which only the cache refers is free.
"""
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF, _Py_REFCNT

from pydl._core.cpu._memory.buffers cimport Buffer, free_buffers, take_buffer
from pydl._core.cpu._memory.poison cimport GUARD_BYTES, poison, unpoison
from pydl._core.tensor.shapes cimport array_over

from pydl.errors import OutOfMemoryError

cnp.import_array()


cdef extern from *:
    "#define is_weakly_held(array) (((PyArrayObject_fields*)(array))->weakreflist != NULL)"
    bint is_weakly_held(PyObject* array)
    void __builtin_prefetch(void* address)


cdef enum:
    LARGEST_CACHED = 32 << 10
    MOST_CACHED = 2048  # Then the cache starts afresh, in case shapes that are no longer used have the room.
    BINS = 512
    RECENT = 4
    CHECKS_PER_ARRAY = 8  # A bin is searched whole only as often as keeps the time within this.


cdef struct Bin:
    PyObject** arrays  # The first `lent` may be in use, the latest last. The others are free, and poisoned.
    int count, lent, credit


# All guarded by the GIL.
cdef Bin bins[BINS]  # By a hash of shape and dtype.
cdef Py_ssize_t cached = 0
cdef size_t allocated = 0


cdef bint owns_buffer(object array) noexcept:
    cdef PyObject* owner = cnp.PyArray_BASE(<ndarray>array) if cnp.PyArray_CheckExact(array) else NULL
    return owner != NULL and type(<object>owner) is Buffer


cdef inline void reclaim(Bin* bin, int count) noexcept:
    """Those that have come free among the last `count` to be lent."""
    cdef PyObject** arrays = bin.arrays
    cdef int at
    for at in range(bin.lent - 1, max(bin.lent - count, 0) - 1, -1):
        if _Py_REFCNT(arrays[at]) == 1 and not is_weakly_held(arrays[at]):
            if GUARD_BYTES and owns_buffer(<object>arrays[at]):
                poison(cnp.PyArray_DATA(<ndarray>arrays[at]), cnp.PyArray_NBYTES(<ndarray>arrays[at]))
            bin.lent -= 1
            arrays[at], arrays[bin.lent] = arrays[bin.lent], arrays[at]


cdef inline bint fits(ndarray array, int ndim, const cnp.npy_intp* sizes, cnp.dtype dtype) noexcept:
    if cnp.PyArray_NDIM(array) != ndim or <void*>cnp.PyArray_DESCR(array) != <void*>dtype:
        return False
    for axis in range(ndim):
        if cnp.PyArray_DIM(array, axis) != sizes[axis]:
            return False
    return cnp.PyArray_ISCARRAY(array) and owns_buffer(array)


cdef ndarray made_afresh(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size):
    cdef Buffer buffer = take_buffer(size)
    if buffer is None:
        free_all()
        buffer = take_buffer(size)
    if buffer is None:
        raise OutOfMemoryError(f"Could not allocate {size:,} bytes.")
    return <ndarray>array_over(buffer, buffer.start, dtype, ndim, sizes, NULL, cnp.NPY_ARRAY_CARRAY)


cdef ndarray lent_from(Bin* bin, ndarray array):
    """Put a new array in the place of a free one that does not fit, or else at the end."""
    global cached
    cdef PyObject* misfit = bin.arrays[bin.lent] if bin.lent < bin.count else NULL
    if misfit == NULL:
        longer = PyMem_Realloc(bin.arrays, (bin.count // 64 + 1) * 64 * sizeof(PyObject*))
        if longer == NULL:
            return array
        bin.arrays, bin.count, cached = <PyObject**>longer, bin.count + 1, cached + 1
    Py_INCREF(array)
    bin.arrays[bin.lent] = <PyObject*>array
    bin.lent += 1
    Py_XDECREF(misfit)  # Last, since freeing an array may run any code.
    return array


cdef ndarray new_array(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size):
    global allocated
    allocated += size
    if size > LARGEST_CACHED:
        return made_afresh(ndim, sizes, dtype, size)
    if cached > MOST_CACHED:
        forget_arrays()
    cdef size_t mixed = dtype.type_num * 0x9E3779B97F4A7C15ULL
    for axis in range(ndim):
        mixed = (mixed + sizes[axis]) * 0x9E3779B97F4A7C15ULL
    cdef Bin* bin = &bins[(mixed >> 40) % BINS]
    reclaim(bin, RECENT)
    bin.credit = min(bin.credit + CHECKS_PER_ARRAY, bin.count)
    if bin.credit == bin.lent == bin.count:  # Those that a graph saved come free long after they were lent.
        bin.credit = 0
        reclaim(bin, bin.lent)
    cdef PyObject** free = bin.arrays + bin.lent if bin.lent < bin.count else NULL
    if free == NULL or not fits(<ndarray>free[0], ndim, sizes, dtype):
        return lent_from(bin, made_afresh(ndim, sizes, dtype, size))
    bin.lent += 1
    if bin.lent + 1 < bin.count:  # What `fits` will read next, which a whole step may have pushed out of the cache.
        __builtin_prefetch(cnp.PyArray_DIMS(<ndarray>free[1]))
        __builtin_prefetch(cnp.PyArray_BASE(<ndarray>free[1]))
        __builtin_prefetch(free[2])
    unpoison(cnp.PyArray_DATA(<ndarray>free[0]), size)
    return <ndarray>free[0]


cdef ndarray new_like(ndarray array):
    cdef size_t size = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        size *= cnp.PyArray_DIM(array, axis)
    return new_array(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), <cnp.dtype>cnp.PyArray_DESCR(array), size)


cdef void reclaim_recent() noexcept:
    for index in range(<int>BINS):
        reclaim(&bins[index], RECENT)


cdef size_t allocated_size() noexcept:
    return allocated


cdef void forget_arrays() noexcept:
    global cached
    cdef Bin bin
    for index in range(<int>BINS):
        bin, bins[index] = bins[index], Bin(NULL, 0, 0, 0)  # First, since freeing an array may run any code.
        cached -= bin.count
        for at in range(bin.count):
            Py_XDECREF(bin.arrays[at])
        PyMem_Free(bin.arrays)


cdef void free_all() noexcept:
    forget_arrays()
    free_buffers()
