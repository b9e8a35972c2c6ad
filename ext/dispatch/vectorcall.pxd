# The C function through which Python calls a compiled function (PEP 590). Each has its own, which can be redirected.
from cpython.object cimport PyObject


cdef extern from "Python.h":
    """
    #define call_slot(f) ((vectorcallfunc*)((char*)(f) + Py_TYPE(f)->tp_vectorcall_offset))
    """
    ctypedef object (*vectorcallfunc)(object, PyObject* const*, size_t, PyObject*)
    vectorcallfunc* call_slot(object function)
    object PyObject_Vectorcall(object function, PyObject* const* args, size_t count, PyObject* names)
