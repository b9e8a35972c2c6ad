"""A kernel's parameters, read from its declaration. The driver checks no argument, so each is checked here.

kernels/common.cuh lists the types.
"""
cimport cython
from libc.string cimport memset

import re

import cupy
import numpy

MAX_DIMENSIONS = VIEW_DIMENSIONS

cdef object DECLARATION = re.compile(r"(?:(View|Flat|Spread)<)?(?:const )?(\w+)[>]?([*])? (\w+)")
cdef dict FORMS = {"Ints": INTS, "*": POINTER, "View": VIEW, "Flat": FLAT, "Spread": SPREAD}
cdef dict C_TYPES = {"Index": "q", "Ints": "q", "int": "i", "Bits": "Q", "double": "d", "bool": "?"}
cdef tuple NUMBERS = (int, float, numpy.number), INTEGERS = (int, numpy.integer, numpy.bool_)
cdef object DEVICE_ARRAY = cupy.ndarray, SINGLE = numpy.dtype("float32")


cdef int describe(View* view, array, tuple shape, bint merges_axes) except -1:
    """`array`, broadcast to `shape`."""
    cdef tuple own = array.shape, strides = array.strides
    cdef Py_ssize_t axis, ndim = 0, missing = len(shape) - len(own)
    cdef int64_t size, step, itemsize = array.itemsize
    if missing < 0:
        raise TypeError(f"has shape {own}, which does not broadcast to {shape}")
    for axis in range(len(shape)):
        size, step = shape[axis], 0
        if axis >= missing and own[axis - missing] == shape[axis]:
            step = <int64_t>strides[axis - missing] // itemsize
        elif axis >= missing and own[axis - missing] != 1:
            raise TypeError(f"has shape {own}, which does not broadcast to {shape}")
        if merges_axes and size == 1:
            continue
        if merges_axes and ndim > 0 and view.step[ndim - 1] == size * step:
            ndim -= 1
            size *= view.size[ndim]
        if ndim == VIEW_DIMENSIONS:
            raise TypeError(f"has more than {MAX_DIMENSIONS} dimensions")
        view.size[ndim], view.step[ndim] = size, step
        ndim += 1
    view.data, view.ndim = array.data.ptr, ndim
    for axis in range(ndim, VIEW_DIMENSIONS):
        view.size[axis], view.step[axis] = 1, 0
    return 0


cdef int store_number(Slot* slot, value, Py_UCS4 letter) except -1:
    cdef bint is_real = letter in "fd"
    if type(value) is not int and not isinstance(value, NUMBERS if is_real else INTEGERS):
        raise TypeError(f"must be a number that {numpy.dtype(letter)} can hold, not {type(value).__name__}")
    if letter == "f":
        slot.single = <double>value
    elif letter == "d":
        slot.wide = value
    elif letter == "?":
        slot.flag = bool(value)
    elif letter == "i":
        slot.narrow = int(value)
    elif letter == "Q":
        slot.bits = int(value)
    else:
        slot.integers[0] = int(value)
    return 0


@cython.final
cdef class Parameter:
    def __init__(self, str declaration):
        wrapper, kind, star, self.name = DECLARATION.fullmatch(declaration.strip()).groups()
        self.form = FORMS.get(wrapper or star or kind, NUMBER)
        if kind != "T":
            self.dtype, self.letter = numpy.dtype(C_TYPES[kind]), C_TYPES[kind]

    def layout(self, real):
        """What a slot holds for this parameter: a star for a pointer, then NumPy's letter and size. V is a struct."""
        if self.form not in (NUMBER, POINTER):
            return f"V{VIEW_DIMENSIONS * sizeof(int64_t) if self.form == INTS else sizeof(View)}"
        return ("*" if self.form == POINTER else "") + (real if self.dtype is None else self.dtype).str[1:]

    cdef tuple fill(self, Slot* slot, object value, object real, tuple shape):
        dtype = real if self.dtype is None else self.dtype
        if self.form == NUMBER:
            store_number(slot, value, self.letter if self.dtype is not None else "f" if real is SINGLE else "d")
        elif self.form == INTS:
            if len(value) > VIEW_DIMENSIONS:
                raise TypeError(f"has more than {MAX_DIMENSIONS} integers")
            for axis in range(VIEW_DIMENSIONS):
                slot.integers[axis] = value[axis] if axis < len(value) else 0
        elif value is None:  # An array that the kernel can do without.
            memset(slot, 0, sizeof(Slot))
        elif not isinstance(value, DEVICE_ARRAY) or (value.dtype is not dtype and value.dtype != dtype):
            found = value.dtype if isinstance(value, DEVICE_ARRAY) else type(value)
            raise TypeError(f"must be a device array of {dtype}, not {found}")
        elif self.form == POINTER:
            if not value.flags.c_contiguous:
                raise TypeError(f"must be contiguous, but has shape {value.shape} and strides {value.strides}")
            slot.address = value.data.ptr
        elif self.form == VIEW:
            describe(&slot.view, value, value.shape, False)
        else:
            shape = value.shape if self.form == FLAT else shape
            describe(&slot.view, value, shape, True)
        return shape
