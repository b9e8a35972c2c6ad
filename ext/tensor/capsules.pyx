"""Reading DLPack capsules. NumPy's reader takes no bare capsule, and makes most of its results read-only."""
cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from pydl._core.tensor.shapes cimport MAX_DIMENSIONS, array_over

import numpy

from pydl.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError

cnp.import_array()


# These three have the layouts that the DLPack standard fixes.
cdef struct Description:
    char* data
    int32_t device_type, device_id, ndim
    uint8_t type_code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # In elements. NULL means contiguous.
    uint64_t byte_offset

cdef struct Unversioned:
    Description description
    void* context
    void (*release)(void*) noexcept

cdef struct Versioned:
    uint32_t major, minor
    void* context
    void (*release)(void*) noexcept
    uint64_t flags
    Description description

cdef enum:
    READ_ONLY = 1
    IS_COPIED = 2

TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"} | dict.fromkeys(
    range(7, 18), "float"
)
DTYPES = {name: numpy.dtype(name) for name in ("float32", "float64", "int8", "int16", "int32", "int64", "uint8")}
DTYPES["bool8"] = numpy.dtype(bool)


@cython.final
@cython.internal
cdef class Loan:
    """Hands the memory back to its producer when the last view has gone."""

    cdef void* managed
    cdef void (*release)(void*) noexcept

    def __dealloc__(self):
        if self.release != NULL:
            self.release(self.managed)


def is_capsule(value):
    return PyCapsule_CheckExact(value)


cdef Versioned* as_versioned(capsule):
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        return <Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
    return NULL


cdef Description* description_in(capsule) except NULL:
    cdef Versioned* versioned = as_versioned(capsule)
    if versioned != NULL and versioned.major != 1:
        raise UnsupportedError(f"from_dlpack: the capsule is of DLPack {versioned.major}, and pydl reads up to 1.")
    if versioned != NULL:
        return &versioned.description
    if not PyCapsule_IsValid(capsule, "dltensor"):
        raise ArgumentError("from_dlpack: this is not a DLPack capsule, or it has been used. Each can be used once.")
    return &(<Unversioned*>PyCapsule_GetPointer(capsule, "dltensor")).description


def device_in(capsule):
    """DLPack's (type, number)."""
    cdef Description* found = description_in(capsule)
    return found.device_type, found.device_id


def is_read_only(capsule):
    cdef Versioned* versioned = as_versioned(capsule)
    return versioned != NULL and versioned.flags & READ_ONLY != 0


def mark_as_copy(capsule):
    """Only a versioned capsule can say so."""
    cdef Versioned* versioned = as_versioned(capsule)
    if versioned != NULL:
        versioned.flags |= IS_COPIED


cdef cnp.dtype dtype_in(Description* found):
    name = f"{TYPE_FAMILIES.get(found.type_code, 'opaque')}{found.bits}{f'x{found.lanes}' if found.lanes != 1 else ''}"
    if name not in DTYPES:
        raise DTypeError(f"from_dlpack: a tensor cannot hold {name}. Convert it first, say to float32 or int64.")
    return DTYPES[name]


def host_array_in(capsule):
    """An array over the host memory that `capsule` describes. This uses the capsule up, unless it is refused."""
    cdef Description* found = description_in(capsule)
    cdef Versioned* versioned = as_versioned(capsule)
    cdef cnp.dtype dtype = dtype_in(found)
    cdef cnp.npy_intp sizes[MAX_DIMENSIONS]
    cdef cnp.npy_intp steps[MAX_DIMENSIONS]
    if not 0 <= found.ndim <= MAX_DIMENSIONS:
        raise ShapeError(f"from_dlpack: a tensor has at most {<int>MAX_DIMENSIONS} dimensions, not {found.ndim}.")
    for axis in range(found.ndim):
        sizes[axis] = found.shape[axis]
        steps[axis] = found.strides[axis] * dtype.itemsize if found.strides else 0
    cdef bint is_writable = not is_read_only(capsule)
    for axis in range(found.ndim):  # As for pydl's own expand(): a kernel would write to an element twice.
        is_writable &= not (found.strides and steps[axis] == 0 and sizes[axis] > 1)
    cdef Loan loan = Loan.__new__(Loan)
    cdef char* first = found.data + found.byte_offset if found.data else <char*><void*>loan  # An empty one has none.
    cdef int flags = cnp.NPY_ARRAY_WRITEABLE if is_writable else 0
    cdef cnp.ndarray array = array_over(loan, first, dtype, found.ndim, sizes, steps if found.strides else NULL, flags)
    if found.data == NULL and cnp.PyArray_SIZE(array):
        raise ArgumentError("from_dlpack: the tensor has elements, but no memory for them.")
    if versioned != NULL:
        loan.managed, loan.release = versioned, versioned.release
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
    else:
        loan.managed, loan.release = found, (<Unversioned*>found).release
        PyCapsule_SetName(capsule, "used_dltensor")
    return array if cnp.PyArray_SIZE(array) else numpy.empty_like(array)
