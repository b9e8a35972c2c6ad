"""New host arrays. Small ones are reused whole, since making and freeing one costs more than a small kernel.

They stay on a shelf even while in use, and one to which only its shelf refers is free.
"""
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF, _Py_REFCNT
from libc.string cimport memmove, memset

from pydl._core.cpu._gemm.blocks cimport LINE_BYTES, fetch_to_read
from pydl._core.cpu._memory.buffers cimport Buffer, free_buffers, take_buffer
from pydl._core.cpu._memory.poison cimport GUARD_BYTES

from pydl.errors import OutOfMemoryError

cnp.import_array()


cdef extern from *:
    "#define is_weakly_held(array) (((PyArrayObject_fields*)(array))->weakreflist != NULL)"
    bint is_weakly_held(PyObject* array)
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, void*)


cdef enum:
    LARGEST_SHELVED = 32 << 10
    SHELVES = 128
    RECENT = 4
    RING_ROOM = 2048  # Of all shelves together.
    MAX_TURNED_AWAY = 64 * RING_ROOM  # Then all start afresh, in case shapes that are no longer used have the room.


cdef struct Shelf:
    PyObject* recent[RECENT]  # The one handed out last comes first.
    # Those that stayed in use for longer, as the arrays that a graph saves do. They come free in the order in which
    # they were made, or in the opposite one, so it is enough to look on both sides of the place last filled.
    PyObject** ring
    int ring_length, last_filled


# All guarded by the GIL.
cdef Shelf shelves[SHELVES]  # By a hash of shape and dtype.
cdef int in_rings = 0, turned_away = 0
cdef size_t allocated = 0


cdef inline bint is_spare(PyObject* array, int ndim, const cnp.npy_intp* sizes, cnp.dtype dtype) noexcept:
    if array == NULL or _Py_REFCNT(array) > 1 or is_weakly_held(array):
        return False
    if cnp.PyArray_NDIM(<ndarray>array) != ndim or <void*>cnp.PyArray_DESCR(<ndarray>array) != <void*>dtype:
        return False
    for axis in range(ndim):
        if cnp.PyArray_DIM(<ndarray>array, axis) != sizes[axis]:
            return False
    return cnp.PyArray_ISCARRAY(<ndarray>array) and cached_references(<object>array) > 0


cdef inline PyObject* put_first(Shelf* shelf, PyObject* array, int place) noexcept:
    """Move along those before `place`. Returns the array that was there."""
    cdef int at
    for at in range(place + 1):
        array, shelf.recent[at] = shelf.recent[at], array
    return array


cdef inline int free_in_ring(const Shelf* shelf) noexcept:
    """The place of a free array, or -1."""
    if shelf.ring_length == 0:
        return -1
    cdef int place = shelf.last_filled + 1 if shelf.last_filled + 1 < shelf.ring_length else 0
    if _Py_REFCNT(shelf.ring[place]) == 1:
        return place
    place = (shelf.last_filled or shelf.ring_length) - 1
    return place if _Py_REFCNT(shelf.ring[place]) == 1 else -1


cdef inline PyObject* put_in_ring(Shelf* shelf, PyObject* array, int place) noexcept:
    """Returns the array that was there."""
    array, shelf.ring[place], shelf.last_filled = shelf.ring[place], array, place
    return array


cdef inline void fetch_beyond(const Shelf* shelf, int place) noexcept:
    """The arrays that are likely to be asked for after the one at `place`, which have long left the cache."""
    cdef int step = place - shelf.last_filled
    if 0 <= place + 2 * step < shelf.ring_length:
        fetch_to_read(<char*>cnp.PyArray_DIMS(<ndarray>shelf.ring[place + step]), 1)
        fetch_to_read(<char*>cnp.PyArray_BASE(<ndarray>shelf.ring[place + step]), 1)
        fetch_to_read(<char*>shelf.ring[place + 2 * step], 2 * LINE_BYTES)


cdef bint joins_ring(Shelf* shelf, PyObject* array) noexcept:
    global in_rings
    cdef int length = shelf.ring_length, place = min(shelf.last_filled + 1, length)
    cdef void* longer = PyMem_Realloc(shelf.ring, (length + 1) * sizeof(PyObject*)) if in_rings < RING_ROOM else NULL
    if longer == NULL:
        return False
    shelf.ring, shelf.ring_length, in_rings = <PyObject**>longer, length + 1, in_rings + 1
    memmove(shelf.ring + place + 1, shelf.ring + place, (length - place) * sizeof(PyObject*))
    shelf.ring[place], shelf.last_filled = array, place
    return True


cdef void let_go(PyObject* array) noexcept:
    """Only once it is off its shelf, since freeing it may run any code."""
    if array != NULL:
        if cached_references(<object>array) > 0:  # NumPy's __setstate__ can give an array other memory.
            (<Buffer>cnp.PyArray_BASE(<ndarray>array)).is_shelved = False
        Py_XDECREF(array)


cdef void clear_shelves() noexcept:
    global in_rings, turned_away
    cdef Shelf shelf
    cdef int index, place
    turned_away = 0
    for index in range(<int>SHELVES):
        shelf = shelves[index]
        memset(&shelves[index], 0, sizeof(Shelf))
        in_rings -= shelf.ring_length
        for place in range(<int>RECENT):
            let_go(shelf.recent[place])
        for place in range(shelf.ring_length):
            let_go(shelf.ring[place])
        PyMem_Free(shelf.ring)


cdef void shelve(Shelf* shelf, PyObject* array) noexcept:
    global turned_away
    cdef PyObject* oldest = put_first(shelf, array, RECENT - 1)
    cdef int place = free_in_ring(shelf)
    if oldest == NULL or _Py_REFCNT(oldest) == 1:
        let_go(oldest)
    elif place >= 0:
        let_go(put_in_ring(shelf, oldest, place))
    elif not joins_ring(shelf, oldest):
        let_go(oldest)
        turned_away += 1
        if turned_away > MAX_TURNED_AWAY:
            clear_shelves()


cdef ndarray made_afresh(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size, Shelf* shelf):
    cdef Buffer buffer = take_buffer(size)
    if buffer is None:
        free_all()
        buffer = take_buffer(size)
    if buffer is None:
        raise OutOfMemoryError(f"Could not allocate {size:,} bytes.")
    Py_INCREF(dtype)  # NumPy steals this reference.
    cdef ndarray array = PyArray_NewFromDescr(
        <PyTypeObject*>ndarray, dtype, ndim, sizes, NULL, buffer.start, cnp.NPY_ARRAY_CARRAY, NULL
    )
    cnp.set_array_base(array, buffer)
    if shelf != NULL:
        Py_INCREF(array)
        buffer.is_shelved = True
        shelve(shelf, <PyObject*>array)
    return array


cdef ndarray new_array(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype, size_t size):
    global allocated
    allocated += size
    if size > LARGEST_SHELVED or GUARD_BYTES != 0:  # The sanitizer could not tell when a shelved array is free.
        return made_afresh(ndim, sizes, dtype, size, NULL)
    cdef size_t mixed = dtype.type_num
    cdef int axis, place
    for axis in range(ndim):
        mixed = (mixed + sizes[axis]) * 0x9E3779B97F4A7C15ULL
    cdef Shelf* shelf = &shelves[(mixed >> 40 if ndim else mixed) % SHELVES]
    for place in range(<int>RECENT):
        if is_spare(shelf.recent[place], ndim, sizes, dtype):
            return <ndarray>put_first(shelf, shelf.recent[place], place)
    place = free_in_ring(shelf)
    if place >= 0 and is_spare(shelf.ring[place], ndim, sizes, dtype):
        fetch_beyond(shelf, place)
        return <ndarray>put_in_ring(shelf, put_first(shelf, shelf.ring[place], RECENT - 1), place)
    return made_afresh(ndim, sizes, dtype, size, shelf)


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


cdef void free_all() noexcept:
    clear_shelves()
    free_buffers()
