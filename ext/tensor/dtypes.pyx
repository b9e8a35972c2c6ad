# cython: embedsignature=True, embedsignature.format=clinic
"""The element types of tensors."""
cimport cython
cimport numpy as cnp

import numpy

from pydl.errors import DTypeError

cnp.import_array()

cdef dict BY_NUMPY_DTYPE = {}
cdef list BY_TYPE_NUMBER = [None] * 32
cdef object HALF = numpy.dtype("float16")
cdef bint are_all_defined = False


@cython.final
@cython.binding(False)
cdef class dtype:
    """An element type, such as `pydl.float32`."""

    def __cinit__(self, str name not None):
        if are_all_defined:
            raise DTypeError("New dtypes cannot be made. Use one such as pydl.float32.")
        # NumPy has no bfloat16. Its float16 has the same size and kind, and no tensor holds either.
        self.name, self.numpy = name, numpy.dtype("float16" if name == "bfloat16" else name)
        self.kind = FLOATING if self.numpy.kind == "f" else BOOLEAN if self.numpy.kind == "b" else INTEGER

    @property
    def is_floating_point(self):
        """False for the integer types and for bool."""
        return self.kind == FLOATING

    @property
    def itemsize(self):
        """The bytes in one element."""
        return self.numpy.itemsize

    def __repr__(self):
        return f"pydl.{self.name}"

    def __reduce__(self):
        return "bool_" if self.kind == BOOLEAN else self.name


cdef dtype define(str name):
    cdef dtype defined = dtype(name)
    BY_NUMPY_DTYPE[defined.numpy] = defined
    for code in numpy.typecodes["All"]:  # C's long and long long may both be int64.
        if numpy.dtype(code) == defined.numpy:
            BY_TYPE_NUMBER[numpy.dtype(code).num] = defined
    return defined


float32, float64 = define("float32"), define("float64")
int8, int16, int32, int64 = define("int8"), define("int16"), define("int32"), define("int64")
uint8, bool_ = define("uint8"), define("bool")
# Only names, for autocast and for stored weights.
float16, bfloat16 = dtype("float16"), dtype("bfloat16")
are_all_defined = True

cdef dtype default_float = float32, single = float32


def get_default_dtype():
    """The dtype that Python's floats, new tensors and new layers get."""
    return default_float


def set_default_dtype(d):
    """Make float32 or float64 the dtype that Python's floats, new tensors and new layers get."""
    global default_float
    if d is not float32 and d is not float64:
        raise DTypeError(f"set_default_dtype: the default must be pydl.float32 or pydl.float64, not {d!r}.")
    default_float = d


cdef dtype dtype_of(object array):
    cdef dtype found = None
    if cnp.PyArray_CheckExact(array) and <void*>cnp.PyArray_DESCR(array) == <void*>single.numpy:
        return single
    if not cnp.PyArray_Check(array):
        found = BY_NUMPY_DTYPE.get(array.dtype)
    elif cnp.PyArray_TYPE(array) < len(BY_TYPE_NUMBER) and cnp.PyArray_ISNOTSWAPPED(array):
        found = BY_TYPE_NUMBER[cnp.PyArray_TYPE(array)]
    if found is None:
        supported = ", ".join(map(str, BY_NUMPY_DTYPE))
        raise DTypeError(f"A tensor cannot hold {array.dtype}. Convert the array with astype() to one of {supported}.")
    return found


cdef dtype chosen_dtype(str op, object requested, dtype default):
    if requested is None:
        return default
    if requested is float or requested is int or requested is bool:
        return float64 if requested is float else int64 if requested is int else bool_
    if type(requested) is not dtype:
        raise DTypeError(f"{op}: `dtype` must be a pydl dtype such as pydl.float32, not {requested!r}.")
    if (<dtype>requested).numpy is HALF:
        raise DTypeError(
            f"{op}: a tensor cannot hold {requested!r}. Keep it in float32, and name that dtype to pydl.autocast."
        )
    return requested


cdef dtype dtype_of_number(object value):
    if isinstance(value, (float, numpy.floating)):
        return default_float
    if isinstance(value, (bool, numpy.bool_)):
        return bool_
    return int64 if isinstance(value, (int, numpy.integer)) else None


cpdef dtype promote_types(dtype type1, dtype type2):
    """The smallest dtype that holds both. Unlike NumPy's rule, int64 and float32 give float32."""
    if type1 is None or type2 is None:
        raise DTypeError("promote_types: both arguments must be dtypes.")
    if type1 is type2 or type1.kind != type2.kind:
        return type1 if type1.kind > type2.kind else type2
    return BY_NUMPY_DTYPE.get(numpy.promote_types(type1.numpy, type2.numpy), single)  # The two halves give float32.
