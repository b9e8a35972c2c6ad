"""Optimizer updates, on a whole parameter or on chosen rows of it."""
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels
from pydl._core.cpu._runtime.runtime cimport ceil_divide, kernels_for, run_spans
from pydl._core.cpu.memory cimport contiguous, data, indices, length

from pydl._core.cpu import memory, pointwise

cnp.import_array()


cdef extern from "optim.h" nogil:
    enum: MAX_OPTIMIZER_STATES

    ctypedef struct StepSettings:
        double rate, grad_scale, weight_decay, shrink
        double momentum, dampening
        bint nesterov
        double beta1, beta2, epsilon, second_moment_scale

    ctypedef void (*UpdateRule)(ptrdiff_t, void*, const void*, char**, const StepSettings*) noexcept nogil

    ctypedef struct OptimKernels:
        UpdateRule sgd
        UpdateRule adam
        UpdateRule adagrad
        UpdateRule adadelta
        UpdateRule rmsprop
        UpdateRule adamax
        UpdateRule asgd

    const OptimKernels* optim_kernels(const Kernels* shared)


# Threads take whole blocks of elements, so that vectors stay on cache lines.
cdef enum:
    BLOCK = 64


cdef struct Update:
    UpdateRule rule
    const StepSettings* settings
    ptrdiff_t itemsize
    char* parameter
    char* grad
    char* states[MAX_OPTIMIZER_STATES]
    int64_t* ids
    ptrdiff_t size, width


cdef inline void update_run(const Update* update, ptrdiff_t first, ptrdiff_t first_grad, ptrdiff_t size) noexcept nogil:
    cdef char* states[MAX_OPTIMIZER_STATES]
    cdef ptrdiff_t offset = first * update.itemsize
    for i in range(<int>MAX_OPTIMIZER_STATES):
        states[i] = NULL if update.states[i] == NULL else update.states[i] + offset
    update.rule(size, update.parameter + offset, update.grad + first_grad * update.itemsize, states, update.settings)


cdef void update_blocks(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Update* update = <Update*>job
    update_run(update, start * BLOCK, start * BLOCK, min(stop * BLOCK, update.size) - start * BLOCK)


cdef void update_rows(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Update* update = <Update*>job
    cdef ptrdiff_t end
    while start < stop:
        end = start + 1
        while end < stop and update.ids[end] == update.ids[end - 1] + 1:
            end += 1
        update_run(update, update.ids[start] * update.width, start * update.width, (end - start) * update.width)
        start = end


cdef int update_in_place(
    UpdateRule rule, const StepSettings* settings, list arrays, ndarray ids, ndarray grad
) except -1:
    cdef Update update
    cdef double cost = 0
    update.rule, update.settings, update.itemsize = rule, settings, cnp.PyArray_ITEMSIZE(grad)
    update.parameter, update.grad, update.ids = data(arrays[0]), data(grad), indices(ids)
    for i in range(<int>MAX_OPTIMIZER_STATES):
        update.states[i] = data(arrays[i + 1]) if i + 1 < len(arrays) else NULL
        cost += update.states[i] != NULL
    update.size = cnp.PyArray_SIZE(grad)
    cost = update.size * (2 + cost) / 2
    if ids is None:
        run_spans(update_blocks, &update, ceil_divide(update.size, BLOCK), cost)
    elif length(ids, 0) > 0:
        update.width = update.size // length(ids, 0)
        run_spans(update_rows, &update, length(ids, 0), cost)
    return 0


cdef int update_copies(UpdateRule rule, const StepSettings* settings, list arrays, ndarray ids, ndarray grad) except -1:
    rows = ... if ids is None else ids
    copies = [None if array is None else contiguous(array[rows]) for array in arrays]
    update_in_place(rule, settings, copies, None, grad)
    for array, updated in zip(arrays, copies):
        if array is not None:
            array[rows] = updated
    return 0


cdef bint are_contiguous(list arrays) except -1:
    cdef ndarray array
    for array in arrays:
        if array is not None and not cnp.PyArray_ISCARRAY(array):
            return False
    return True


cdef UpdateRule rule_named(str name, const OptimKernels* kernels) except NULL:
    if name == "sgd":
        return kernels.sgd
    if name == "adam":
        return kernels.adam
    if name == "adagrad":
        return kernels.adagrad
    if name == "adadelta":
        return kernels.adadelta
    if name == "rmsprop":
        return kernels.rmsprop
    if name == "adamax":
        return kernels.adamax
    if name == "asgd":
        return kernels.asgd
    raise KeyError(name)


def step(str rule, list updates not None, dict settings not None):
    """Apply `rule` in place to each of `updates`, which are ([parameter, *states], ids, grad).

    With `ids`, distinct and ascending, `grad` holds those rows alone. `settings` are fields of StepSettings.
    native/simd/optim.c gives each rule's states, of which an unused one is None.
    """
    cdef StepSettings values = StepSettings(
        rate=settings["rate"], grad_scale=settings["grad_scale"], weight_decay=settings["weight_decay"],
        shrink=settings.get("shrink", 1), momentum=settings.get("momentum", 0),
        dampening=settings.get("dampening", 0), nesterov=settings.get("nesterov", False),
        beta1=settings.get("beta1", 0), beta2=settings.get("beta2", 0), epsilon=settings.get("epsilon", 0),
        second_moment_scale=settings.get("second_moment_scale", 1),
    )
    cdef UpdateRule kernel
    for arrays, ids, grad in updates:
        kernel = rule_named(rule, optim_kernels(kernels_for(grad)))
        if are_contiguous(arrays):
            update_in_place(kernel, &values, arrays, ids, contiguous(grad))
        else:
            update_copies(kernel, &values, arrays, ids, contiguous(grad))


def sums_of_squares(list arrays not None):
    """A float for each. Squares can overflow float32 where the norm does not, and are then taken again in float64."""
    sum_squares = pointwise.sum_squares
    sums = [sum_squares(array) for array in arrays]
    return [sum_squares(array.astype("float64")) if total == INFINITY else total for array, total in zip(arrays, sums)]


def scale(list arrays not None, double factor):
    """Multiply each in place."""
    for array in arrays:
        pointwise.update("multiply", array, memory.constant(factor, array.dtype))
