"""The gradient rule of one recorded op."""
cimport cython


cdef extern from *:
    "#define scope_of(function) (((__pyx_CyFunctionObject*)(function))->func_closure)"
    void* scope_of(object function)
    bint PyObject_IS_GC(void* item)
    void PyObject_GC_UnTrack(void* container)


cdef object COMPILED_FUNCTION = type(lambda: None)


@cython.final
cdef class Context:
    pass


@cython.no_gc
@cython.freelist(256)
cdef class Rule:
    cdef object backward(self, object grad, Context context):
        return self.function(grad)


cdef Rule new_rule(object function, Ownership returns):
    cdef Rule rule = Rule.__new__(Rule)
    rule.function, rule.returns = function, returns
    if type(function) is COMPILED_FUNCTION:  # It is in no cycle, and a long graph may have millions.
        PyObject_GC_UnTrack(<void*>function)
        if scope_of(function) != NULL and PyObject_IS_GC(scope_of(function)):
            PyObject_GC_UnTrack(scope_of(function))
    return rule
