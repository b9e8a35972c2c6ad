"""A short cut from `module(...)` to `module.forward(...)`.

Going through a `__call__` written in Python takes as long as a small op. So the class's C-level call slot is set to a
function here. `__call__` still defines the behaviour, and Python resets the slot whenever anyone assigns to it.
"""
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject, PyObject_GenericGetDict


cdef extern from "Python.h":
    ctypedef object (*ternaryfunc)(object, PyObject*, PyObject*)
    ctypedef struct PyTypeObject:
        ternaryfunc tp_call
    object PyObject_Call(object function, PyObject* args, PyObject* kwargs)
    object PyObject_VectorcallMethod(object name, PyObject** args, size_t count, PyObject* names)


class Written:
    def __call__(self):
        """Every class that defines this has the same function in its slot."""


cdef ternaryfunc call_as_written = (<PyTypeObject*>Written).tp_call
cdef tuple HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


cdef object call_module(object module, PyObject* args, PyObject* kwargs):
    cdef dict attributes = <dict>PyObject_GenericGetDict(module, NULL)
    cdef PyObject* table
    for name in HOOK_TABLES:
        table = PyDict_GetItemWithError(attributes, name)
        if table == NULL or type(<object>table) is not dict or len(<dict>table):
            return call_as_written(module, args, kwargs)
    if kwargs != NULL or len(<tuple>args) != 1:
        return PyObject_Call(module.forward, args, kwargs)
    only = (<tuple>args)[0]
    cdef PyObject* both[2]
    both[0], both[1] = <PyObject*>module, <PyObject*>only
    return PyObject_VectorcallMethod("forward", both, 2, NULL)


def shorten_calls(module_class):
    """Have its instances skip `__call__` while they have none of the hooks that it runs."""
    if isinstance(module_class, type) and (<PyTypeObject*>module_class).tp_call == call_as_written:
        (<PyTypeObject*>module_class).tp_call = call_module
