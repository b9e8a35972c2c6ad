"""Where the profiler and the anomaly check get to see ops, kernels and gradient rules."""
from cpython.object cimport PyObject

from pydl._core.autograd.accumulator cimport RowProduct, Total
from pydl._core.autograd.graph cimport Node
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.vectorcall cimport PyObject_Vectorcall, call_slot, vectorcallfunc

from pydl._core.tensor.device import CPU

# An op is a compiled function that callers hold directly, so it cannot be replaced by a timed one; and a test at the
# top of each would not be free. So, while a profile runs, each op's own vectorcall pointer is redirected.
cdef object timer = None  # A Timer of pydl/_trace/profile.py.
cdef object checker = None  # A NanChecker of pydl/_trace/anomaly.py.
cdef dict redirected = {}  # function: (label, its own vectorcall pointer)


cdef bint is_watching() noexcept:
    return timer is not None or checker is not None


cdef object timed_call(object function, PyObject* const* args, size_t count, PyObject* names):
    label, address = redirected[function]
    cdef vectorcallfunc own = <vectorcallfunc><size_t>address
    active = timer
    active.enter(label)
    try:
        if own != NULL:
            return own(function, args, count, names)
        call_slot(function)[0] = NULL  # A function of *args has no such pointer, and is called only if that shows.
        return PyObject_Vectorcall(function, args, count, names)
    finally:
        if function in redirected:
            call_slot(function)[0] = timed_call
        active.leave()


def is_compiled(function):
    return type(function) is type(is_compiled)


def time_calls(function, str label not None):
    """Report each call of a compiled `function` to the timer, until that is stopped."""
    if timer is not None and is_compiled(function) and function not in redirected:
        redirected[function] = label, <size_t>call_slot(function)[0]
        call_slot(function)[0] = timed_call


def start_timer(new_timer):
    """False if there is one already."""
    global timer
    if timer is not None:
        return False
    timer, (<Backend>CPU).is_direct = new_timer, False
    return True


def stop_timer():
    global timer
    while redirected:
        function, (_, address) = redirected.popitem()
        call_slot(function)[0] = <vectorcallfunc><size_t>address
    timer, (<Backend>CPU).is_direct = None, True


def get_checker():
    return checker


def set_checker(new_checker):
    global checker
    checker = new_checker


def saw_op(str name, tuple inputs, list outputs, Node node):
    if checker is not None:
        origin = checker.check_result(name, inputs, outputs, node is not None)
        if node is not None:
            node.origin = origin


def run_rule(Node node not None, given):
    active = timer
    if active is not None:
        active.enter(f"{node.name}.backward")
    try:
        return node.rule(given) if checker is None else checker.run_rule(node.rule, given)
    finally:
        if active is not None:
            active.leave()


def accumulate(Node sender not None, Py_ssize_t position, Total total not None, grad, Py_ssize_t uses_left):
    active = timer
    if active is not None:
        active.enter(f"{sender.name}.weight_gradient" if type(grad) is RowProduct else "accumulate")
    try:
        total.add(sender.name, grad, uses_left)
    finally:
        if active is not None:
            active.leave()
    if checker is not None:
        checker.check_gradient(sender.name, position, total.duplicate().as_gradient(), sender.origin)
