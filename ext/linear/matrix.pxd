cimport cython
from libc.stdint cimport int32_t, int64_t

from pydl._core.text.key_table cimport fetch_to_read


cdef struct Entry:
    int32_t column
    float value


cdef struct Row:
    # Its columns are in any order, and below those of the matrix.
    Entry* entries
    ptrdiff_t size


cdef struct Rows:
    Row* rows
    ptrdiff_t count, columns


cdef inline void fetch_row(Row row) noexcept nogil:
    fetch_to_read(<char*>row.entries, min(row.size, 256) * sizeof(Entry))


cdef struct Arena:
    # One task's entries, in blocks that never move. Each block begins with the address of the one before.
    void** block
    Entry* free
    ptrdiff_t room, total


cdef struct RowTask:
    # Makes rows start to stop, each by `room_for` and `end_row`. `state` is its own. False if memory is exhausted.
    bint (*make)(const void* job, void* state, Arena* arena, Row* rows, ptrdiff_t start, ptrdiff_t stop) noexcept nogil
    void (*clean_up)(void* state) noexcept nogil
    size_t state_size  # It starts as zeros.


@cython.final
cdef class SparseMatrix:
    cdef Rows rows
    cdef Arena* arenas
    cdef ptrdiff_t arena_count


# A matrix whose rows are made on the pool.
cdef SparseMatrix made_by(RowTask task, const void* job, ptrdiff_t rows, ptrdiff_t columns, double cost)

# Where to write the next row, which has at most `size` entries and `written` so far. NULL if memory is exhausted.
cdef Entry* room_for(Arena* arena, ptrdiff_t size, ptrdiff_t written) noexcept nogil


cdef inline Row end_row(Arena* arena, ptrdiff_t size) noexcept nogil:
    arena.free += size
    arena.room -= size
    return Row(arena.free - size, size)


# Scale the entries to have the norm `length`, unless they are all 0.
cdef void normalise(Entry* entries, ptrdiff_t count, double length) noexcept nogil

# `bounds` must cut `ids` into runs, and each id must be in [0, limit).
cdef int check_groups(const int32_t[::1] ids, const int64_t[::1] bounds, ptrdiff_t limit) except -1
