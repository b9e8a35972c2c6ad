# cython: boundscheck=False, wraparound=False
"""The hash table that numbers and counts words and n-grams."""
import numpy as np

from pydl.errors import OutOfMemoryError

cimport cython
from libc.stdint cimport INT32_MAX, int64_t
from libc.stdlib cimport calloc, free

from pydl._core.buffer cimport ask_for_huge_pages

# Differs between processes, so that no file can be built to crowd a table. It decides slots only, never ids.
cdef uint64_t SALT = <uint64_t><int64_t>hash("pydl")


cdef bint make_room(Table* table, size_t extra) noexcept nogil:
    cdef size_t old_size = table.mask + 1 if table.slots else 0, size = max(old_size, <size_t>64), i
    while 3 * (table.count + extra) > 2 * size:
        size *= 2
    if size == old_size:
        return True
    cdef Slot* old = table.slots
    cdef Slot* slots = <Slot*>calloc(size, sizeof(Slot)) if table.count + extra < INT32_MAX else NULL
    if not slots:
        return False
    ask_for_huge_pages(slots, size * sizeof(Slot))
    table.slots, table.mask = slots, size - 1
    for i in range(old_size):
        if old[i].value:
            find(table, old[i].key)[0] = old[i]
    free(old)
    return True


@cython.final
cdef class KeyTable:
    """Owns a Table, which always has a free slot."""

    def __cinit__(self):
        self.table.salt = SALT
        self.reserve(1)

    def __dealloc__(self):
        free(self.table.slots)

    cdef int reserve(self, size_t extra) except -1:
        if not make_room(&self.table, extra):
            raise OutOfMemoryError(f"There is no room for {self.table.count + extra:,} different words or n-grams.")
        return 0


cdef bint tally(Table* table, const uint64_t* keys, Py_ssize_t count, Py_ssize_t text) noexcept nogil:
    cdef Py_ssize_t i
    cdef Slot* slot
    fetch_slots(table, keys, count)
    for i in range(count):
        slot = find(table, keys[i])
        if slot.value:
            slot.value, slot.last_text = slot.value + (slot.last_text <= text), text + 1
            continue
        slot[0] = Slot(keys[i], 1, text + 1)
        table.count += 1
        if not make_room(table, 1):
            return False
    return True


cdef tuple commonest(list tables, int32_t min_count):
    cdef Py_ssize_t kept = 0, room = sum([(<KeyTable>each).table.count for each in tables]) + 1
    cdef uint64_t[::1] hashes = np.empty(room, np.uint64)
    cdef int32_t[::1] counts = np.empty(room, np.int32)
    cdef KeyTable owner
    cdef Slot slot
    min_count = max(min_count, 1)
    for owner in tables:
        for slot in owner.table.slots[:owner.table.mask + 1]:
            hashes[kept], counts[kept] = slot.key, slot.value
            kept += slot.value >= min_count
    # Commonest first and then by hash, whatever the slots were.
    by_hash = np.argsort(hashes[:kept])
    ranks = (INT32_MAX - np.asarray(counts)[by_hash].astype(np.int64)) << 32 | np.arange(kept)
    ranks.sort()
    order = by_hash[ranks & 0xFFFFFFFF]
    return np.asarray(hashes)[order], np.asarray(counts)[order]
