"""Optimizer updates and clipping, on whole parameters or on chosen rows of them. One launch takes many parameters."""
from libc.stdint cimport uint64_t

from itertools import accumulate, pairwise

from pydl._core.cuda._runtime.arguments import MAX_ARRAYS
from pydl._core.cuda._runtime.launcher import load, per_element
from pydl._core.cuda.memory import contiguous, empty, to_host

KERNELS = load("optim")
# As in optim.cu, like the order of the settings.
RULES = ("sgd", "adam", "adagrad", "adadelta", "rmsprop", "adamax", "asgd")
DEFAULTS = {
    "rate": None, "grad_scale": None, "weight_decay": None, "shrink": 1, "momentum": 0, "dampening": 0, "nesterov": 0,
    "beta1": 0, "beta2": 0, "epsilon": 0, "second_moment_scale": 1,
}
MAX_STATES = 3


cdef bint overlaps_any(list spans, uint64_t start, uint64_t stop) except -1:
    cdef uint64_t low, high
    for low, high in spans:
        if start < high and low < stop:
            return True
    return False


cdef list launches_for(list arrays):
    """Slices of the contiguous `arrays`. Those of a launch have one dtype and do not overlap, as writes would race."""
    cdef list starts = [], spans = []
    for position, array in enumerate(arrays):
        start = array.data.ptr
        stop = start + array.nbytes
        is_other = not starts or array.dtype != arrays[position - 1].dtype
        if is_other or len(spans) == MAX_ARRAYS or overlaps_any(spans, start, stop):
            starts.append(position)
            spans = []
        spans.append((start, stop))
    return [slice(first, last) for first, last in pairwise([*starts, len(arrays)])]


cdef tuple chunked(list arrays):
    """The grid, the logarithm of a chunk's size, and each array's number of chunks. A block takes one."""
    sizes = [array.size for array in arrays]
    shift = max(10, (sum(sizes) >> 11).bit_length())
    counts = [-(-size >> shift) for size in sizes]
    return (sum(counts), per_element(max(sizes))[1]), shift, counts


cdef int in_place(launch, list operands) except -1:
    """Call launch(part, lists) for each launch. `operands` has a row of arrays, or None, for each parameter."""
    cdef Py_ssize_t first = 0, at
    for at in range(len(operands) + 1):
        if at < len(operands) and all([array is None or array.flags.c_contiguous for array in operands[at]]):
            continue
        for part in launches_for([row[0] for row in operands[first:at]]):
            launch(slice(first + part.start, first + part.stop), zip(*operands[first:at][part]))
        first = at + 1
        if at < len(operands):  # One with gaps, or transposed, is changed by way of a copy.
            copies = [contiguous(array) for array in operands[at]]
            launch(slice(at, first), zip(copies))
            for array, changed in zip(operands[at], copies):
                if changed is not array:
                    array[...] = changed
    return 0


def step(rule, updates, settings):
    numbers = [settings.get(name, default) for name, default in DEFAULTS.items()]
    ids, grads = [each[1] for each in updates], [contiguous(each[2]) for each in updates]

    def launch(part, lists):
        grid, shift, _ = chunked(grads[part])
        KERNELS.update(grid, RULES.index(rule), shift, *lists, grads[part], ids[part], *numbers)

    in_place(launch, [[*arrays, *[None] * (MAX_STATES + 1 - len(arrays))] for arrays, _, _ in updates])


def scale(list arrays, factor):
    def launch(part, lists):
        (changed,) = lists
        grid, shift, _ = chunked(list(changed))
        KERNELS.scale(grid, shift, changed, factor)

    in_place(launch, [[array] for array in arrays])


def sums_of_squares(list arrays):
    arrays = [contiguous(array) for array in arrays]
    plans = [(arrays[part], *chunked(arrays[part])) for part in launches_for(arrays)]
    bounds = list(accumulate([count for plan in plans for count in plan[3]], initial=0))
    sums, first = empty((bounds[-1],), "float64"), 0
    for part, grid, shift, _ in plans:
        KERNELS.sum_squares(grid, shift, part, sums, first)
        first += grid[0]
    found = to_host(sums).tolist()
    return [sum(found[start:stop], 0.0) for start, stop in pairwise(bounds)]
