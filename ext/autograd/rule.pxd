# A gradient rule for the ops that models call most. Making a closure, and showing it to the cycle collector, costs as
# much as a small kernel, and it takes five cache lines where this takes one.
cimport cython
from cpython.object cimport PyObject

from pydl._core.dispatch.backend cimport Backend


cdef class Rule

ctypedef object (*Gradients)(Rule kept, object grad)


@cython.final
cdef class Rule:
    cdef Gradients function
    cdef Backend backend
    cdef object first, second, third  # Never Tensors: the cycle collector does not look here.
    cdef Py_ssize_t number
    # Set by the engine if nothing can run the rule again and all its gradients are wanted. The engine then holds one
    # reference to `grad`, and none to what the rule keeps.
    cdef bint is_last_run


cdef Rule new_rule(Gradients function, Backend backend, object first, object second, object third, Py_ssize_t number)

# For the gradient or a field of `kept`, before it is copied to a variable. A pass in place takes half the time.
cdef bint may_overwrite(Rule kept, PyObject* array) except -1
