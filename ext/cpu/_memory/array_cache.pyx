# cython: boundscheck=False, wraparound=False
"""New host arrays. Small ones are reused whole, since making and freeing one costs more than a small kernel.

They stay in the cache even while in use, and one to which only the cache refers is free.
"""
cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS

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


@cython.final
cdef class Bin:
    cdef list arrays  # The first `lent` may be in use, the latest last. The others are free, and poisoned.
    cdef Py_ssize_t lent, credit

    def __cinit__(self):
        self.arrays = []

    cdef inline void reclaim(self, Py_ssize_t count) noexcept:
        """Those that have come free among the last `count` to be lent."""
        cdef PyObject** arrays = PySequence_Fast_ITEMS(self.arrays)
        cdef Py_ssize_t at
        for at in range(self.lent - 1, max(self.lent - count, 0) - 1, -1):
            if _Py_REFCNT(arrays[at]) == 1 and not is_weakly_held(arrays[at]):
                if GUARD_BYTES and owns_buffer(<object>arrays[at]):
                    poison(cnp.PyArray_DATA(<ndarray>arrays[at]), cnp.PyArray_NBYTES(<ndarray>arrays[at]))
                self.lent -= 1
                arrays[at], arrays[self.lent] = arrays[self.lent], arrays[at]

    cdef inline void fetch_next(self) noexcept:
        """What `fits` will read of the next free arrays, which a whole step may have pushed out of the cache."""
        cdef PyObject** free = PySequence_Fast_ITEMS(self.arrays) + self.lent
        if self.lent + 1 < len(self.arrays):
            __builtin_prefetch(cnp.PyArray_DIMS(<ndarray>free[0]))
            __builtin_prefetch(cnp.PyArray_BASE(<ndarray>free[0]))
            __builtin_prefetch(free[1])


# All guarded by the GIL.
cdef list bins = [None] * BINS  # By a hash of shape and dtype.
cdef Py_ssize_t cached = 0
cdef size_t allocated = 0


cdef bint owns_buffer(object array) noexcept:
    cdef PyObject* owner = cnp.PyArray_BASE(<ndarray>array) if cnp.PyArray_CheckExact(array) else NULL
    return owner != NULL and type(<object>owner) is Buffer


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


cdef inline Bin bin_for(int ndim, const cnp.npy_intp* sizes, cnp.dtype dtype):
    cdef size_t mixed = dtype.type_num * 0x9E3779B97F4A7C15ULL
    for axis in range(ndim):
        mixed = (mixed + sizes[axis]) * 0x9E3779B97F4A7C15ULL
    cdef size_t index = (mixed >> 40) % BINS
    cdef Bin bin = <Bin>bins[index]
    if bin is None:
        bin = bins[index] = Bin()
    return bin


cdef ndarray new_array(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size):
    global allocated, cached
    allocated += size
    if size > LARGEST_CACHED:
        return made_afresh(ndim, sizes, dtype, size)
    if cached > MOST_CACHED:
        forget_arrays()
    cdef Bin bin = bin_for(ndim, sizes, dtype)
    bin.reclaim(RECENT)
    bin.credit += CHECKS_PER_ARRAY
    if bin.credit >= bin.lent == len(bin.arrays):  # Those that a graph saved come free long after they were lent.
        bin.credit = 0
        bin.reclaim(bin.lent)
    if bin.lent == len(bin.arrays):
        bin.arrays.append(made_afresh(ndim, sizes, dtype, size))
        cached += 1
    elif not fits(<ndarray>bin.arrays[bin.lent], ndim, sizes, dtype):
        bin.arrays[bin.lent] = made_afresh(ndim, sizes, dtype, size)
    cdef ndarray array = <ndarray>bin.arrays[bin.lent]
    bin.lent += 1
    bin.fetch_next()
    unpoison(cnp.PyArray_DATA(array), size)
    return array


cdef ndarray new_like(ndarray array):
    cdef size_t size = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        size *= cnp.PyArray_DIM(array, axis)
    return new_array(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), <cnp.dtype>cnp.PyArray_DESCR(array), size)


cdef void reclaim_recent() noexcept:
    for bin in bins:
        if bin is not None:
            (<Bin>bin).reclaim(RECENT)


cdef size_t allocated_size() noexcept:
    return allocated


cdef void forget_arrays() noexcept:
    global bins, cached
    cached = 0  # First, since freeing an array may run any code.
    bins = [None] * BINS


cdef void free_all() noexcept:
    forget_arrays()
    free_buffers()
