"""Checks of the arguments that are plain numbers."""
from cpython.long cimport PyLong_AsLongLongAndOverflow

from pydl._core.tensor.tensor cimport Tensor

from numbers import Real
from operator import index

import numpy

from pydl.errors import ArgumentError, DTypeError


cdef inline bint fits_int64(object value) except -1:
    cdef int overflow = 0
    PyLong_AsLongLongAndOverflow(value, &overflow)
    return overflow == 0


cdef object unwrapped(str op, str name, object value):
    if isinstance(value, Tensor):
        if value.requires_grad:
            raise DTypeError(f"{op}: `{name}` gets no gradient, so it must not require one. Use .item().")
        return value.item() if value.numel() == 1 else value
    return value.item() if isinstance(value, (numpy.ndarray, numpy.generic)) and value.size == 1 else value


cdef str described(object value):
    if isinstance(value, (Tensor, numpy.ndarray)):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    return f"{value!r:.60}"


cpdef object checked_number(str op, str name, object value):
    if type(value) is float or (type(value) is int and fits_int64(value)):
        return value
    value = unwrapped(op, name, value)
    if not isinstance(value, Real):
        raise DTypeError(f"{op}: `{name}` must be a number, not {described(value)}.")
    try:
        return value if isinstance(value, int) and fits_int64(value) else float(value)
    except OverflowError:
        raise ArgumentError(f"{op}: `{name}` is too large for a float.") from None


cpdef object checked_integer(str op, str name, object value):
    if type(value) is not int:
        value = unwrapped(op, name, value)
        try:
            value = index(value)
        except TypeError:
            raise DTypeError(f"{op}: `{name}` must be an integer, not {described(value)}.") from None
    if not fits_int64(value):
        raise ArgumentError(f"{op}: `{name}` must fit int64, but it has {value.bit_length()} bits.")
    return value
