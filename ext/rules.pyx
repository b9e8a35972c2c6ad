"""A gradient rule that is a C function and a few values."""
cimport cython

from pydl.errors import AutogradError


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
