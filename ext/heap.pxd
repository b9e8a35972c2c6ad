# Keeping the best of many items, in a binary heap that has the worst on top. Of equal scores, the lower id is better.
from libc.stdint cimport int64_t


cdef struct Scored:
    double score
    int64_t id


cdef struct Ranked:
    int64_t score, id


ctypedef fused Item:
    Scored
    Ranked


cdef inline bint is_better(Item a, Item b) noexcept nogil:
    return a.id < b.id if a.score == b.score else a.score > b.score


cdef inline void push(Item* heap, ptrdiff_t size, Item item) noexcept nogil:
    while size > 0 and is_better(heap[(size - 1) // 2], item):
        heap[size], size = heap[(size - 1) // 2], (size - 1) // 2
    heap[size] = item


cdef inline void sink(Item* heap, ptrdiff_t size, ptrdiff_t at, Item item) noexcept nogil:
    """Put `item` at or below `at`, in place of what was there."""
    cdef ptrdiff_t child = 2 * at + 1
    while child < size:
        child += child + 1 < size and is_better(heap[child], heap[child + 1])
        if not is_better(item, heap[child]):
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = item


cdef inline Item pop(Item* heap, ptrdiff_t size) noexcept nogil:
    cdef Item worst = heap[0]
    sink(heap, size - 1, 0, heap[size - 1])
    return worst
