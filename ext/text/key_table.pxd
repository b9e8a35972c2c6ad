cimport cython
from libc.stdint cimport int32_t, uint64_t


cdef extern from "fetch.h" nogil:
    void fetch_to_read(const char* start, ptrdiff_t size)


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    """The finaliser of SplitMix64. No two numbers give the same."""
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL
    return x ^ (x >> 31)


cdef inline uint64_t extended(uint64_t run, uint64_t item) noexcept nogil:
    """The hash of a run of words or characters with one more item at its end."""
    return mix(0x9e3779b97f4a7c15ULL * run + item)


cdef struct Slot:
    uint64_t key
    int32_t value  # 0 in a free slot.
    int32_t last_text  # From 1, so that a text counts an n-gram once. A Tokenizer has a spelling's place here.


cdef struct Table:
    # From 64-bit keys to positive values, by linear probing.
    Slot* slots
    size_t mask, count
    uint64_t salt


cdef inline Slot* home(const Table* table, uint64_t key) noexcept nogil:
    return table.slots + (mix(key ^ table.salt) & table.mask)


cdef inline void fetch_slots(const Table* table, const uint64_t* keys, Py_ssize_t count) noexcept nogil:
    """Each is a cache miss, so they are asked for together."""
    cdef Py_ssize_t i
    for i in range(count):
        fetch_to_read(<char*>home(table, keys[i]), 1)


cdef inline Slot* find(const Table* table, uint64_t key) noexcept nogil:
    """The slot of `key`, or the free one where it belongs."""
    cdef Slot* slot = home(table, key)
    while slot.value and slot.key != key:
        slot = table.slots + ((slot - table.slots + 1) & table.mask)
    return slot


# For `extra` more keys. False if memory is exhausted.
cdef bint make_room(Table* table, size_t extra) noexcept nogil

# Count `text` once for each distinct key. Texts come in rising order. False if memory is exhausted.
cdef bint tally(Table* table, const uint64_t* keys, Py_ssize_t count, Py_ssize_t text) noexcept nogil

# The keys that were tallied at least `min_count` times in KeyTables that share none, and their counts.
cdef tuple commonest(list tables, int32_t min_count)


@cython.final
cdef class KeyTable:
    cdef Table table

    cdef int reserve(self, size_t extra) except -1
