cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL
    return x ^ (x >> 31)


cdef inline uint64_t extended(uint64_t run, uint64_t item) noexcept nogil:
    """The hash of a run of words or characters with one more item at its end."""
    return mix(0x9e3779b97f4a7c15ULL * run + item)


cdef struct Slot:
    uint64_t key
    int32_t value  # 0 in a free slot.
    int32_t last_text  # From 1, so that a text counts an n-gram once.


@cython.final
cdef class _Table:
    cdef Slot* slots
    cdef size_t mask, count

    cdef Slot* home(self, uint64_t key) noexcept
    cdef Slot* find(self, uint64_t key) noexcept
    cdef int reserve(self, size_t extra) except -1
    cdef int tally(self, const uint64_t* keys, Py_ssize_t count, Py_ssize_t text) except -1
    cdef tuple commonest(self, int32_t min_count)


@cython.final
cdef class NgramIndex:
    cdef _Table table


cdef int check_texts(
    const int32_t[::1] tokens, const int64_t[::1] starts, const int64_t[::1] stops, Py_ssize_t words
) except -1
