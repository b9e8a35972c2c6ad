"""Integer arguments that a loop on the host reads, whichever device they came from."""
cimport numpy as cnp
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.tensor.tensor cimport Tensor

import numpy

from pydl.errors import ArgumentError, DTypeError, IndexRangeError, ShapeError, kind_of

cnp.import_array()


def host_integers(str op, str name, values):
    """A private int64 array, from a Tensor, an array, a number or lists. Floats will do if they are whole."""
    if not isinstance(values, (Tensor, list, tuple, range, int, ndarray, numpy.generic)):
        raise DTypeError(f"{op}: `{name}` must be a Tensor or a list of integers, not {kind_of(values)}.")
    try:
        array = values.numpy(force=True) if isinstance(values, Tensor) else numpy.asarray(values)
    except (ValueError, TypeError, RuntimeError):
        raise ShapeError(f"{op}: `{name}` must be a list of integers, not {values!r:.60}.") from None
    kind = array.dtype.kind
    is_whole = kind == "f" and (abs(array.astype(numpy.float64)) < 2.0 ** 53).all() and (array == array.round()).all()
    if kind not in "iu" and not is_whole:
        raise DTypeError(f"{op}: `{name}` must hold integers, not {array.dtype}.")
    return numpy.array(array, numpy.int64, order="C")


cdef object first_outside(ndarray values, int64_t largest):
    cdef const int64_t* numbers = <int64_t*>cnp.PyArray_BYTES(values)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(values)):
        if not 0 <= numbers[i] <= largest:
            return numbers[i]
    return None


def host_lengths(str op, str name, values, count, int64_t longest):
    """A vector of lengths from 0 to `longest`. There must be `count`, unless that is None."""
    lengths = host_integers(op, name, values).reshape(-1)
    if count is not None and len(lengths) != count:
        raise ShapeError(f"{op}: `{name}` has {len(lengths)} entries, but the input has {count} sequences.")
    stray = first_outside(lengths, longest)
    if stray is not None:
        raise ArgumentError(f"{op}: `{name}` holds {stray}, but here a length must be from 0 to {longest}.")
    return lengths


def check_ids(str op, str name, ndarray ids not None, int64_t classes):
    """`ids` are contiguous int64."""
    stray = first_outside(ids, classes - 1)
    if stray is not None:
        raise IndexRangeError(f"{op}: `{name}` holds {stray}, which is out of range for {classes} classes.")
