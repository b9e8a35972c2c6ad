"""A kernel's arguments as the bytes that it reads. kernels/common.cuh lists the types, and has the structs' layouts."""
cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

import re

import cupy
import numpy


cdef enum:
    DIMENSIONS = 8
    ARRAYS = 32


cdef struct View:
    uint64_t data
    int64_t ndim
    int64_t size[DIMENSIONS]
    int64_t step[DIMENSIONS]


cdef struct Many:
    uint64_t data[ARRAYS]
    int64_t size[ARRAYS]


MAX_DIMENSIONS, MAX_ARRAYS = DIMENSIONS, ARRAYS
C_TYPES = {
    "T": None, "Index": "int64", "Ints": "int64", "int": "int32", "unsigned": "uint32", "Bits": "uint64",
    "float": "float32", "double": "float64", "bool": "bool",
}
FORMS = {None: NUMBER, "*": POINTER, "View": VIEW, "Flat": FLAT, "Many": MANY}
DECLARATION = re.compile(r"(?:(View|Flat|Many)<)?(?:const )?(\w+)(?:<T)?>?([*])? (\w+(?:, \w+)*)")

cdef object DeviceArray = cupy.ndarray
cdef tuple NUMBERS = (int, float, numpy.number), INTEGERS = (int, numpy.integer, numpy.bool_)


cdef int describe(View* view, array, Py_ssize_t itemsize, bint merges_axes) except -1:
    cdef tuple shape = array.shape, strides = array.strides
    cdef Py_ssize_t axis, size, step, ndim = 0
    for axis in range(len(shape)):
        size, step = shape[axis], <Py_ssize_t>strides[axis] // itemsize
        if merges_axes and size == 1:
            continue
        if merges_axes and ndim and view.step[ndim - 1] == size * step:
            ndim -= 1
            size *= view.size[ndim]
        if ndim == DIMENSIONS:
            raise TypeError(f"has more than {MAX_DIMENSIONS} dimensions")
        view.size[ndim], view.step[ndim] = size, step
        ndim += 1
    view.data, view.ndim = array.data.ptr, ndim
    for axis in range(ndim, <Py_ssize_t>DIMENSIONS):
        view.size[axis], view.step[axis] = 1, 0
    return 0


cdef int require_array(value, dtype) except -1:
    found = value.dtype if isinstance(value, DeviceArray) else None
    if found is not dtype and (found is None or found != dtype):
        raise TypeError(f"must be a device array of {dtype}, not {type(value) if found is None else found}")
    return 0


cdef uint64_t address_of(array, dtype) except? 0:
    require_array(array, dtype)
    if not array.flags.c_contiguous:
        raise TypeError(f"must be contiguous, but has shape {array.shape} and strides {array.strides}")
    return array.data.ptr


cdef int pack_number(Field field, char* place, value) except -1:
    if type(value) is not int and not isinstance(value, NUMBERS if field.kind == c"f" else INTEGERS):
        raise TypeError(f"must be a number that {field.dtype} can hold, not {type(value).__name__}")
    if field.kind == c"f" and field.itemsize == 4:
        (<float*>place)[0] = <double>value
    elif field.kind == c"f":
        (<double*>place)[0] = value
    elif field.kind == c"b":
        place[0] = <bint>value
    elif field.itemsize == 4:
        (<int32_t*>place)[0] = value
    elif field.kind == c"u":
        (<uint64_t*>place)[0] = value
    else:
        (<int64_t*>place)[0] = value
    return 0


cdef int pack_many(Many* many, arrays, dtype) except -1:
    cdef Py_ssize_t at
    if len(arrays) > ARRAYS:
        raise TypeError(f"has more than {MAX_ARRAYS} arrays")
    for at, array in enumerate(arrays):
        if array is not None:
            many.data[at], many.size[at] = address_of(array, dtype), array.size
    return 0


@cython.final
cdef class Field:
    cdef Field placed(self, real, Py_ssize_t start):
        cdef Field field = Field.__new__(Field)
        field.name, field.form, field.starts_parameter = self.name, self.form, self.starts_parameter
        field.dtype = real if self.dtype is None else self.dtype
        field.kind, field.itemsize = ord(field.dtype.kind), field.dtype.itemsize
        sizes = {NUMBER: field.itemsize, POINTER: 8, INTS: 8 * MAX_DIMENSIONS, MANY: sizeof(Many)}
        field.size = sizes.get(self.form, sizeof(View))
        cdef Py_ssize_t alignment = 8 if self.starts_parameter else min(field.size, 8)
        field.offset = (start + alignment - 1) // alignment * alignment
        return field

    cdef object real_in(self, value):
        if self.dtype is not None or self.form == NUMBER:
            return None
        if self.form == MANY and type(value) in (list, tuple) and value:
            value = value[0]
        return value.dtype if isinstance(value, DeviceArray) else None

    cdef int pack(self, char* arguments, value) except -1:
        cdef char* place = arguments + self.offset
        cdef Py_ssize_t at
        if self.form == NUMBER:
            return pack_number(self, place, value)
        if value is None or self.form == MANY or self.form == INTS:
            memset(place, 0, self.size)
        if self.form == INTS:
            if len(value) > DIMENSIONS:
                raise TypeError(f"has more than {MAX_DIMENSIONS} integers")
            for at, number in enumerate(value):
                (<int64_t*>place)[at] = number
        elif value is None:
            pass
        elif self.form == MANY:
            pack_many(<Many*>place, value, self.dtype)
        elif self.form == POINTER:
            (<uint64_t*>place)[0] = address_of(value, self.dtype)
        else:
            require_array(value, self.dtype)
            describe(<View*>place, value, self.itemsize, self.form == FLAT)
        return 0


cdef list declared(str text, str source):
    wrapper, kind, star, names = DECLARATION.fullmatch(" ".join(text.split())).groups()
    cdef list fields = []
    cdef Field field
    if kind not in C_TYPES:
        body = re.search(rf"(?ms)^struct {kind} \{{(.*?)^\}};", source)[1]
        for member in re.sub("//.*", "", body).split(";")[:-1]:
            fields += declared(member, source)
        return fields
    for name in names.split(", "):
        field = Field.__new__(Field)
        field.name, field.form = name, INTS if kind == "Ints" else FORMS[wrapper or star]
        field.dtype = C_TYPES[kind] and numpy.dtype(C_TYPES[kind])
        fields.append(field)
    return fields


cdef list fields_of(str declaration, str source):
    cdef list fields = []
    for text in declaration.split(","):
        parameter = declared(text, source)
        (<Field>parameter[0]).starts_parameter = True
        fields += parameter
    return fields
