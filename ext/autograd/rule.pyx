"""The gradient rule of one recorded op."""
cimport cython

from pydl._core.tensor.autocast cimport autocast_devices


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

    cdef object differentiate(self, object grad, object saved):
        return saved.transposed(self, self.formula, grad) if self.is_linear else self.formula(grad, saved)


cdef object untracked(object function):
    """A rule's closure is in no cycle, and a long graph may have millions."""
    if type(function) is COMPILED_FUNCTION and scope_of(function) != NULL:
        PyObject_GC_UnTrack(<void*>function)
        if PyObject_IS_GC(scope_of(function)):
            PyObject_GC_UnTrack(scope_of(function))
    return function


cdef Rule new_rule(object function, Ownership returns, object formula):
    cdef Rule rule = Rule.__new__(Rule)
    rule.function, rule.returns, rule.formula = untracked(function), returns, untracked(formula)
    return rule


cdef Rule linear_rule(object function, Ownership returns, object forward):
    cdef Rule rule = new_rule(function, returns, forward)
    rule.is_linear = True
    return rule


cdef Rule with_autocast(Rule rule):
    rule.autocast = autocast_devices()
    return rule


IDENTITY = new_rule(lambda grad: (grad,), INHERITED, lambda grad, saved: (grad,))
