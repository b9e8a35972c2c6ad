"""A gradient rule that is a C function and a few values."""
cimport cython
cimport numpy as cnp
from cpython.ref cimport _Py_REFCNT

from pydl.errors import AutogradError

cnp.import_array()

cdef enum:
    MIN_OVERWRITTEN = 1 << 13  # Elements. A smaller array stays in the first cache, where asking would take longer.


@cython.final
@cython.no_gc
@cython.freelist(4096)
cdef class Rule:
    def __call__(self, grad):
        if self.function == NULL:
            raise AutogradError("Only an op can make a rule.")
        return self.function(self, grad)


cdef Rule new_rule(Gradients function, Backend backend, object first, object second, object third, Py_ssize_t number):
    cdef Rule rule = Rule.__new__(Rule)
    rule.function, rule.backend, rule.number = function, backend, number
    rule.first, rule.second, rule.third = first, second, third
    return rule


cdef bint may_overwrite(Rule kept, PyObject* array) except -1:
    cdef Py_ssize_t references = _Py_REFCNT(array)
    if cnp.PyArray_CheckExact(<object>array) and cnp.PyArray_SIZE(<cnp.ndarray>array) < MIN_OVERWRITTEN:
        return False
    return kept.is_last_run and kept.backend.is_exclusive(<object>array, references)
