# What an op is to those who watch it.
cpdef enum Kind:
    PUBLIC = 1  # Users call it.
    LAYER = 2  # A layer or an optimizer calls it, and users know it by that one's name.
    HELPER = 4  # A compiled step of an op that is written in Python.
    KERNEL = 8
    ENGINE = 16  # A step of the backward pass.


cdef int observed_kinds  # Those that any observer has asked for.

cdef object observed_call(object op, int kind, object function, tuple args, dict kwargs)
