# cython: boundscheck=False, wraparound=False
"""Ordering labels so that those with like texts are neighbours: balanced spherical 2-means, again and again."""
import numpy as np

from pydl.errors import ArgumentError

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from pydl._core.cpu._runtime.runtime cimport run_tasks, threads_for
from pydl._core.heap cimport Scored
from pydl._core.linear.common cimport claim, mark_use, random_below, select_best
from pydl._core.linear.matrix cimport (
    Arena, Entry, Row, Rows, RowTask, SparseMatrix, check_groups, end_row, fetch_row, made_by, normalise, room_for,
)
from pydl._core.text.key_table cimport extended

cdef enum:
    MOST_ROUNDS = 4


cdef struct Groups:
    Rows x
    const int32_t* texts
    const int64_t* bounds
    ptrdiff_t keep


cdef struct Sums:
    float* of_column  # All 0 between labels.
    Scored* found


cdef bint sum_groups(
    const void* job, void* state, Arena* arena, Row* rows, ptrdiff_t start, ptrdiff_t stop
) noexcept nogil:
    cdef const Groups* groups = <Groups*>job
    cdef Sums* work = <Sums*>state
    if not work.found:
        work.of_column = <float*>calloc(groups.x.columns + 1, sizeof(float))
        work.found = <Scored*>malloc((groups.x.columns + 1) * sizeof(Scored))
    cdef float* sums = work.of_column
    cdef Scored* found = work.found
    cdef ptrdiff_t label, at, i, count
    cdef Entry entry
    cdef Row row
    if not sums or not found:
        return False
    for label in range(start, stop):
        count = 0
        for at in range(groups.bounds[label], groups.bounds[label + 1]):
            fetch_row(groups.x.rows[groups.texts[min(at + 1, groups.bounds[stop] - 1)]])
            row = groups.x.rows[groups.texts[at]]
            for entry in row.entries[:row.size]:
                if entry.value > 1e-30:  # So that a sum is never 0 again.
                    found[count].id = entry.column
                    count += sums[entry.column] == 0
                    sums[entry.column] += entry.value
        for i in range(count):
            found[i].score, sums[found[i].id] = sums[found[i].id], 0
        select_best(found, count, groups.keep)
        count = min(count, groups.keep)
        row.entries = room_for(arena, count, 0)
        if not row.entries:
            return False
        for i in range(count):
            row.entries[i] = Entry(found[i].id, <float>found[i].score)
        normalise(row.entries, count, 1)
        rows[label] = end_row(arena, count)
    return True


cdef void free_sums(void* state) noexcept nogil:
    free((<Sums*>state).of_column)
    free((<Sums*>state).found)


def label_vectors(
    SparseMatrix matrix not None, const int32_t[::1] texts not None, const int64_t[::1] bounds not None, ptrdiff_t keep
):
    """For each label, the `keep` largest entries of the sum of the rows texts[bounds[label]:bounds[label + 1]]."""
    check_groups(texts, bounds, matrix.rows.count)
    cdef Groups groups = Groups(matrix.rows, &texts[0], &bounds[0], max(keep, 0))
    cdef RowTask task = RowTask(sum_groups, free_sums, sizeof(Sums))
    return made_by(task, &groups, bounds.shape[0] - 1, matrix.rows.columns, 1000.0 * texts.shape[0])


cdef struct Label:
    # A copy of its vector, with only the columns that another label of its cluster has, numbered within the cluster.
    Row row
    float squares
    bint side


cdef struct Level:
    Label* labels
    Scored* order
    int32_t* work  # (tasks, 4, columns)
    ptrdiff_t count, columns, clusters, next
    uint64_t seed


cdef ptrdiff_t keep_shared(Label* labels, const Scored* order, ptrdiff_t count, int32_t* states) noexcept nogil:
    """A column of one label likens it to no other, so it is dropped. Returns the new width. `states` stay all 0."""
    cdef ptrdiff_t at, size
    cdef int32_t state, width = 1, last = 0
    cdef float squares
    cdef Entry entry
    cdef Row row
    for at in range(count):
        fetch_row(labels[order[min(at + 2, count - 1)].id].row)
        row = labels[order[at].id].row
        for entry in row.entries[:row.size]:
            width += mark_use(states + entry.column, width)
            last = max(last, entry.column)
    for at in range(count):
        row, size, squares = labels[order[at].id].row, 0, 0
        for entry in row.entries[:row.size]:
            state = states[entry.column]
            row.entries[size] = Entry(state - 1, entry.value)
            size += state > 0
        for entry in row.entries[:size]:
            squares += entry.value * entry.value
        labels[order[at].id].row.size, labels[order[at].id].squares = size, squares
    memset(states, 0, (last + 1) * sizeof(int32_t))
    return width - 1


cdef inline float dot(Row row, const float* dense) noexcept nogil:
    cdef float a = 0, b = 0, c = 0, d = 0
    cdef const Entry* x = row.entries
    while x + 4 <= row.entries + row.size:
        a += x[0].value * dense[x[0].column]
        b += x[1].value * dense[x[1].column]
        c += x[2].value * dense[x[2].column]
        d += x[3].value * dense[x[3].column]
        x += 4
    while x < row.entries + row.size:
        a += x.value * dense[x.column]
        x += 1
    return (a + b) + (c + d)


cdef void split(
    const Level* level, Scored* order, ptrdiff_t count, ptrdiff_t half, int32_t* work, uint64_t state
) noexcept nogil:
    """Reorder a cluster into two, of which the first has `half` labels."""
    cdef ptrdiff_t at, i, moves, round_, width = keep_shared(level.labels, order, count, work)
    cdef float* sums = <float*>work + level.columns  # (width, 2): of each side.
    cdef float* gap = sums + 2 * width  # The first side's centre less the second's.
    cdef double left, right
    cdef Label* label
    cdef Entry entry
    # The labels most like a random one start on the first side. From an even mixture, all might swap sides for ever.
    memset(sums, 0, 3 * width * sizeof(float))
    label = level.labels + order[random_below(&state, count)].id
    for entry in label.row.entries[:label.row.size]:
        gap[entry.column] = entry.value
    for at in range(count):
        fetch_row(level.labels[order[min(at + 2, count - 1)].id].row)
        order[at].score = dot(level.labels[order[at].id].row, gap) + 1e-15 * random_below(&state, 1 << 30)
    select_best(order, count, half)
    for round_ in range(MOST_ROUNDS):
        moves = 0
        for at in range(count):
            label = level.labels + order[at].id
            if not round_ or label.side != (at >= half):
                label.side, moves = at >= half, moves + 1
                for entry in label.row.entries[:label.row.size]:
                    sums[2 * entry.column + label.side] += entry.value
                    if round_:
                        sums[2 * entry.column + 1 - label.side] -= entry.value
        if not moves:
            break
        left = right = 1e-12
        for i in range(width):
            left, right = left + sums[2 * i] * sums[2 * i], right + sums[2 * i + 1] * sums[2 * i + 1]
        left, right = 1 / sqrt(left), 1 / sqrt(right)
        for i in range(width):
            gap[i] = <float>(sums[2 * i] * left - sums[2 * i + 1] * right)
        for at in range(count):
            fetch_row(level.labels[order[min(at + 2, count - 1)].id].row)
            label = level.labels + order[at].id
            # Sparse vectors overlap so little that a label's likeness to itself would keep it where it is.
            order[at].score = dot(label.row, gap) + label.squares * (right if label.side else -left)
        select_best(order, count, half)


cdef void split_clusters(void* job, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef Level* level = <Level*>job
    cdef ptrdiff_t start, middle, stop, size = level.count, cluster = claim(&level.next)
    cdef int32_t* work = level.work + 4 * task * level.columns
    while cluster < level.clusters:
        start, stop = cluster * size // level.clusters, (cluster + 1) * size // level.clusters
        middle = (2 * cluster + 1) * size // (2 * level.clusters)
        split(level, level.order + start, stop - start, middle - start, work, extended(level.seed, cluster))
        cluster = claim(&level.next)


def cluster(SparseMatrix vectors not None, int depth, uint64_t seed):
    """An order of the n rows in which, for each d up to `depth`, cluster j of 2^d starts at j n // 2^d."""
    cdef Rows x = vectors.rows
    if not 0 <= depth < 31 or x.count < 1 << depth:
        raise ArgumentError(f"label tree: {x.count} labels cannot be halved {depth} times.")
    cdef ptrdiff_t i, nnz = vectors.nnz, tasks = min(threads_for(20.0 * nnz), max((1 << depth) // 2, 1))
    cdef int32_t[::1] work = np.zeros(4 * tasks * (x.columns + 1), np.int32), result = np.empty(x.count, np.int32)
    cdef uint64_t[::1] room = np.empty((x.count * (sizeof(Label) + sizeof(Scored)) + nnz * sizeof(Entry)) // 8, "u8")
    cdef Label* labels = <Label*>&room[0]
    cdef Scored* order = <Scored*>(labels + x.count)
    cdef Entry* entries = <Entry*>(order + x.count)
    cdef Level level
    for i in range(x.count):
        order[i].id, labels[i].row = i, Row(entries, x.rows[i].size)
        memcpy(entries, x.rows[i].entries, x.rows[i].size * sizeof(Entry))
        entries += x.rows[i].size
    for i in range(depth):
        level = Level(labels, order, &work[0], x.count, x.columns + 1, 1 << i, 0, extended(seed, i))
        run_tasks(split_clusters, &level, min(tasks, level.clusters), 20.0 * nnz)
    for i in range(x.count):
        result[i] = order[i].id
    return np.asarray(result)
