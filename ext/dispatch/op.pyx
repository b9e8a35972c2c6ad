"""Second names for keyword arguments."""
from cpython.object cimport PyObject

from pydl._core.dispatch.vectorcall cimport call_slot, vectorcallfunc

from functools import update_wrapper

from pydl.errors import DTypeError

cdef set second_names = set()  # Of any function.
cdef dict spellings = {}  # For each redirected function, its `usual_names`.


def respell(function, dict usual_names, names):
    usual = tuple([usual_names.get(name, name) for name in names])
    if len(set(usual)) < len(usual):
        raise DTypeError(f"{function.__name__}: two of {', '.join(names)} name the same argument.")
    return usual


cdef vectorcallfunc plain_call = call_slot(respell)[0]  # Compiled functions of named parameters all have the same.


cdef object respelling_call(object function, PyObject* const* args, size_t count, PyObject* names):
    if names != NULL:
        for name in <tuple>names:
            if name in second_names:
                usual = respell(function, spellings[function], <tuple>names)
                return plain_call(function, args, count, <PyObject*>usual)
    return plain_call(function, args, count, names)


def also_spelled(**usual_names):
    """Decorator: accept each key of `usual_names` in place of the keyword that it maps to."""
    second_names.update(usual_names)

    def decorate(function):
        # A wrapper would take a third as long as a small op.
        if type(function) is type(respell) and call_slot(function)[0] == plain_call:
            spellings[function], call_slot(function)[0] = usual_names, respelling_call
            return function

        def respelled(*args, **kwargs):
            for name in kwargs:
                if name in usual_names:
                    return function(*args, **dict(zip(respell(function, usual_names, kwargs), kwargs.values())))
            return function(*args, **kwargs)

        return update_wrapper(respelled, function)

    return decorate


numpy_spelling = also_spelled(axis="dim", keepdims="keepdim")
