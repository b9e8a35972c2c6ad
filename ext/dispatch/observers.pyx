"""The one way to intercept a call. The profiler, the anomaly check and the ONNX exporter are observers.

An observer has `kinds`, a sum of Kinds, and is called as observer(op, proceed, args, kwargs) in place of each op of
those kinds, on every thread. `proceed(*args, **kwargs)` goes on to the earlier observers, and then to the op itself.
"""
from functools import partial

cdef tuple observers = ()


cdef set_observers(tuple listed):
    global observers, observed_kinds
    cdef int kinds = 0
    for observer in listed:
        kinds |= observer.kinds
    observers, observed_kinds = listed, kinds


def add_observer(observer):
    set_observers((*observers, observer))


def remove_observer(observer):
    set_observers(tuple([each for each in observers if each is not observer]))


def active_observers():
    return observers


def _through(observer, op, proceed, /, *args, **kwargs):
    return observer(op, proceed, args, kwargs)


cdef object observed_call(object op, int kind, object function, tuple args, dict kwargs):
    for observer in observers:
        if observer.kinds & kind:
            function = partial(_through, observer, op, function)
    return function(*args, **kwargs)
