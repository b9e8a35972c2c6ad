# A gradient rule for the ops that models call most. Making a closure, and showing it to the cycle collector, costs as
# much as a small kernel, and it takes five cache lines where this takes one.
cimport cython

from pydl._core.device cimport Backend


cdef class Rule

ctypedef object (*Gradients)(Rule kept, object grad)


@cython.final
cdef class Rule:
    cdef Gradients function
    cdef Backend backend
    cdef object first, second, third  # Never Tensors: the cycle collector does not look here.
    cdef Py_ssize_t number


cdef Rule new_rule(Gradients function, Backend backend, object first, object second, object third, Py_ssize_t number)
