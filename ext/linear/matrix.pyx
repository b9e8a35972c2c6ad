# cython: boundscheck=False, wraparound=False
"""Sparse rows of float32. A matrix is checked or filled by compiled code, so those who read one need not check it."""
import numpy as np

from pydl.errors import ArgumentError, OutOfMemoryError

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy

from pydl._core.buffer cimport ask_for_huge_pages
from pydl._core.cpu._runtime.runtime cimport ceil_divide, run_tasks, threads_for
from pydl._core.linear.common cimport claim

cdef enum:
    ROWS_AT_ONCE = 64
    LARGEST_BLOCK = 1 << 22  # In entries, unless a row is longer.


@cython.final
cdef class SparseMatrix:
    def __dealloc__(self):
        cdef ptrdiff_t i
        cdef void** block
        for i in range(self.arena_count):
            while self.arenas[i].block:
                block = self.arenas[i].block
                self.arenas[i].block = <void**>block[0]
                free(block)
        free(self.arenas)
        free(self.rows.rows)

    def __reduce__(self):
        return _from_arrays, self.arrays()

    @staticmethod
    def from_arrays(columns, values, bounds, width):
        """Row r has columns[bounds[r]:bounds[r + 1]], which are below `width`, and those `values`."""
        return _from_arrays(columns, values, bounds, width)

    def arrays(self):
        """What `from_arrays` takes."""
        columns, values = np.empty(self.nnz, np.int32), np.empty(self.nnz, np.float32)
        bounds = np.zeros(self.rows.count + 1, np.int64)
        cdef int32_t[::1] column_view = columns
        cdef float[::1] value_view = values
        cdef int64_t[::1] bound_view = bounds
        cdef ptrdiff_t row, at = 0
        cdef Entry entry
        for row in range(self.rows.count):
            for entry in self.rows.rows[row].entries[:self.rows.rows[row].size]:
                column_view[at], value_view[at] = entry.column, entry.value
                at += 1
            bound_view[row + 1] = at
        return columns, values, bounds, self.rows.columns

    @property
    def shape(self):
        return self.rows.count, self.rows.columns

    @property
    def nnz(self):
        cdef ptrdiff_t row, total = 0
        for row in range(self.rows.count):
            total += self.rows.rows[row].size
        return total

    def to_dense(self):
        columns, values, bounds, _ = self.arrays()
        dense = np.zeros(self.shape, np.float32)
        np.add.at(dense, (np.repeat(np.arange(self.rows.count), np.diff(bounds)), columns), values)
        return dense


cdef Entry* room_for(Arena* arena, ptrdiff_t size, ptrdiff_t written) noexcept nogil:
    if size < arena.room:
        return arena.free
    size = max(2 * size + 256, min(arena.total, <ptrdiff_t>LARGEST_BLOCK))
    cdef void** block = <void**>malloc(sizeof(void*) + size * sizeof(Entry))
    if not block:
        return NULL
    ask_for_huge_pages(block, size * sizeof(Entry))
    block[0] = arena.block
    if written:
        memcpy(block + 1, arena.free, written * sizeof(Entry))
    arena[0] = Arena(block, <Entry*>(block + 1), size, arena.total + size)
    return arena.free


cdef struct Filling:
    RowTask task
    const void* job
    Rows x
    Arena* arenas
    ptrdiff_t next
    bint has_failed


cdef void fill_rows(void* argument, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef Filling* filling = <Filling*>argument
    cdef Arena arena = filling.arenas[task]  # A copy, as the arenas share cache lines.
    cdef void* state = calloc(filling.task.state_size + 1, 1)
    cdef bint is_sound = state != NULL
    cdef ptrdiff_t stop, start = claim(&filling.next) * ROWS_AT_ONCE
    while is_sound and start < filling.x.count:
        stop = min(start + ROWS_AT_ONCE, filling.x.count)
        is_sound = filling.task.make(filling.job, state, &arena, filling.x.rows, start, stop)
        start = claim(&filling.next) * ROWS_AT_ONCE
    filling.arenas[task] = arena
    if state and filling.task.clean_up:
        filling.task.clean_up(state)
    free(state)
    if not is_sound:
        filling.has_failed = True


cdef SparseMatrix made_by(RowTask task, const void* job, ptrdiff_t rows, ptrdiff_t columns, double cost):
    cdef SparseMatrix matrix = SparseMatrix.__new__(SparseMatrix)
    cdef ptrdiff_t tasks = max(min(threads_for(cost), ceil_divide(rows, ROWS_AT_ONCE)), 1)
    matrix.rows = Rows(<Row*>malloc((rows + 1) * sizeof(Row)), rows, columns)
    matrix.arenas = <Arena*>calloc(tasks, sizeof(Arena))
    cdef Filling filling = Filling(task, job, matrix.rows, matrix.arenas, 0, not (matrix.rows.rows and matrix.arenas))
    if not filling.has_failed:
        matrix.arena_count = tasks
        run_tasks(fill_rows, &filling, tasks, cost)
    if filling.has_failed:
        raise OutOfMemoryError(f"There is no room for {rows:,} sparse vectors.")
    return matrix


cdef struct Arrays:
    const int32_t* columns
    const float* values
    const int64_t* bounds


cdef bint copy_rows(
    const void* job, void* state, Arena* arena, Row* rows, ptrdiff_t start, ptrdiff_t stop
) noexcept nogil:
    cdef const Arrays* arrays = <Arrays*>job
    cdef ptrdiff_t row, i, first, size
    cdef Entry* entries
    for row in range(start, stop):
        first, size = arrays.bounds[row], arrays.bounds[row + 1] - arrays.bounds[row]
        entries = room_for(arena, size, 0)
        if not entries:
            return False
        for i in range(size):
            entries[i] = Entry(arrays.columns[first + i], arrays.values[first + i])
        rows[row] = end_row(arena, size)
    return True


def _from_arrays(
    const int32_t[::1] columns not None, const float[::1] values not None, const int64_t[::1] bounds not None,
    ptrdiff_t width,
):
    check_groups(columns, bounds, width)
    if values.shape[0] != columns.shape[0] or not 0 <= width < INT32_MAX or not (np.abs(values) < 1e6).all():
        raise ArgumentError("label tree: each column needs a value, of a size below 1e6.")
    cdef Arrays arrays = Arrays(&columns[0], &values[0], &bounds[0])
    return made_by(RowTask(copy_rows, NULL, 0), &arrays, bounds.shape[0] - 1, width, 2.0 * columns.shape[0])


cdef void normalise(Entry* entries, ptrdiff_t count, double length) noexcept nogil:
    cdef double squares = 0
    cdef ptrdiff_t i
    for i in range(count):
        squares += <double>entries[i].value * entries[i].value
    cdef double factor = length / sqrt(squares) if squares else 0
    for i in range(count):
        entries[i].value = <float>(entries[i].value * factor)


cdef int check_groups(const int32_t[::1] ids, const int64_t[::1] bounds, ptrdiff_t limit) except -1:
    cdef ptrdiff_t last = bounds.shape[0] - 1
    if last < 0 or bounds[0] < 0 or bounds[last] > ids.shape[0] or (np.diff(bounds) < 0).any():
        raise ArgumentError("label tree: `bounds` must rise, and lie within the ids.")
    if ids.shape[0] and not 0 <= np.min(ids) <= np.max(ids) < limit:
        raise ArgumentError(f"label tree: an id is not from 0 to {limit - 1}.")
    return 0
