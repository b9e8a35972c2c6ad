# What the terms, clustering, the solver and the search share.
from libc.stdint cimport int32_t, uint64_t

from pydl._core.heap cimport Scored, is_better
from pydl._core.text.key_table cimport mix


cdef extern from * nogil:
    enum: __ATOMIC_RELAXED
    ptrdiff_t __atomic_fetch_add(ptrdiff_t* counter, ptrdiff_t amount, int order)


cdef enum:
    MAX_NODES = 1 << 24  # A stored weight has 24 bits for its node, and 8 for its value.
    MAX_CHILDREN = 256


cdef inline int32_t mark_use(int32_t* state, int32_t number) noexcept nogil:
    """A column's state goes from 0 to -1 at its first use, and to `number` at its second. Returns whether it did."""
    cdef int32_t before = state[0]
    state[0] = before + (before == -1) * (number + 1) - (before == 0)
    return before == -1


cdef inline ptrdiff_t claim(ptrdiff_t* counter) noexcept nogil:
    """The next item of a job whose tasks, one for each thread, keep their work space from item to item."""
    return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)


cdef inline ptrdiff_t random_below(uint64_t* state, ptrdiff_t limit) noexcept nogil:
    state[0] += 0x9e3779b97f4a7c15ULL
    return mix(state[0]) % <uint64_t>limit


cdef inline void select_best(Scored* items, ptrdiff_t count, ptrdiff_t k) noexcept nogil:
    """Quickselect: move the `k` best to the front, in no order."""
    cdef ptrdiff_t i, middle, low = 0, high = count
    cdef uint64_t state = 0
    cdef Scored pivot, item
    while low < k < high:
        i = low + random_below(&state, high - low)
        pivot, middle = items[i], low
        items[i] = items[high - 1]
        for i in range(low, high - 1):
            item = items[i]
            items[i] = items[middle]
            items[middle] = item
            middle += is_better(item, pivot)
        items[high - 1] = items[middle]
        items[middle] = pivot
        if middle < k:
            low = middle + 1
        else:
            high = middle
