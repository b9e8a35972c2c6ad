# cython: boundscheck=False, wraparound=False
"""Ordering labels so that those with like texts are neighbours: balanced spherical 2-means, again and again."""
import numpy as np

from pydl.errors import ArgumentError

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t

from pydl._core.cpu.runtime cimport run_tasks, threads_for
from pydl._core.linear.common cimport Scored, claim, random_below, select_best
from pydl._core.linear.matrix cimport Entry, Rows, SparseMatrix, check_groups, new_matrix, normalise
from pydl._core.text cimport extended

cdef enum:
    MOST_ROUNDS = 5


def label_vectors(
    SparseMatrix matrix not None, const int32_t[::1] texts not None, const int64_t[::1] bounds not None, ptrdiff_t keep
):
    """For each label, the `keep` largest entries of the sum of the rows texts[bounds[label]:bounds[label + 1]]."""
    cdef Rows x = matrix.rows
    check_groups(texts, bounds, x.count)
    cdef SparseMatrix vectors = new_matrix(bounds.shape[0] - 1, x.columns)
    cdef float[::1] sums = np.zeros(x.columns, np.float32)
    cdef uint64_t[:, ::1] room = np.empty((x.columns + 1, 2), np.uint64)
    cdef Scored* found = <Scored*>&room[0, 0]
    cdef ptrdiff_t label, at, i, count
    cdef Entry entry
    cdef Entry* row
    for label in range(bounds.shape[0] - 1):
        count = 0
        for at in range(bounds[label], bounds[label + 1]):
            for i in range(x.bounds[texts[at]], x.bounds[texts[at] + 1]):
                entry = x.entries[i]
                if entry.value > 0:
                    found[count].id = entry.column
                    count += sums[entry.column] == 0
                    sums[entry.column] += entry.value
        for i in range(count):
            found[i].score, sums[found[i].id] = sums[found[i].id], 0
        select_best(found, count, keep)
        count = max(min(count, keep), 0)
        row = vectors.room_for(count)
        for i in range(count):
            row[i] = Entry(found[i].id, <float>found[i].score)
        normalise(row, count, 1)
        vectors.end_row(count)
    return vectors


cdef struct Level:
    Rows x
    Scored* labels
    float* centres  # (tasks, columns, 2): all 0 between rounds.
    ptrdiff_t clusters, next
    uint64_t seed


cdef double gather(const Rows* x, const Scored* labels, ptrdiff_t count, float* centre) noexcept nogil:
    """Add the labels' vectors to every second float of `centre`, and return what would scale the sum to length 1."""
    cdef double squares = 0
    cdef ptrdiff_t at, i
    cdef Entry entry
    for at in range(count):
        for i in range(x.bounds[labels[at].id], x.bounds[labels[at].id + 1]):
            entry = x.entries[i]
            squares += entry.value * (2 * centre[2 * entry.column] + entry.value)
            centre[2 * entry.column] += entry.value
    return 1 / sqrt(squares) if squares > 0 else 0


cdef void split(
    const Rows* x, Scored* labels, ptrdiff_t count, ptrdiff_t half, float* centres, uint64_t state
) noexcept nogil:
    """Reorder `labels` into two clusters, of which the first has `half`."""
    cdef ptrdiff_t at, i, _round
    cdef double left, right, gap, previous = -1
    cdef float to_left, to_right, own
    cdef Entry entry
    for at in range(count):
        labels[at].score = random_below(&state, 1 << 30)
    select_best(labels, count, half)
    for _round in range(MOST_ROUNDS):
        left, right = gather(x, labels, half, centres), gather(x, labels + half, count - half, centres + 1)
        for at in range(count):
            to_left = to_right = 0
            for i in range(x.bounds[labels[at].id], x.bounds[labels[at].id + 1]):
                entry = x.entries[i]
                to_left += entry.value * centres[2 * entry.column]
                to_right += entry.value * centres[2 * entry.column + 1]
            # Sparse vectors overlap so little that a label's likeness to itself would keep it where it is.
            own = to_left + to_right > 0
            labels[at].score = (to_left - own * (at < half)) * left - (to_right - own * (at >= half)) * right
        for at in range(count):
            for i in range(x.bounds[labels[at].id], x.bounds[labels[at].id + 1]):
                centres[2 * x.entries[i].column] = centres[2 * x.entries[i].column + 1] = 0
        select_best(labels, count, half)
        gap = left + right
        if gap == previous:
            break
        previous = gap


cdef void split_clusters(void* job, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef Level* level = <Level*>job
    cdef ptrdiff_t start, middle, stop, size = level.x.count, cluster = claim(&level.next)
    cdef float* centres = level.centres + 2 * task * level.x.columns
    while cluster < level.clusters:
        start, stop = cluster * size // level.clusters, (cluster + 1) * size // level.clusters
        middle = (2 * cluster + 1) * size // (2 * level.clusters)
        split(&level.x, level.labels + start, stop - start, middle - start, centres, extended(level.seed, cluster))
        cluster = claim(&level.next)


def cluster(SparseMatrix vectors not None, int depth, uint64_t seed):
    """An order of the n rows in which, for each d up to `depth`, cluster j of 2^d starts at j n // 2^d."""
    cdef Rows x = vectors.rows
    if not 0 <= depth < 31 or x.count < 1 << depth:
        raise ArgumentError(f"label tree: {x.count} labels cannot be halved {depth} times.")
    cdef double cost = 50.0 * vectors.nnz
    cdef ptrdiff_t i, tasks = threads_for(cost)
    cdef float[::1] centres = np.zeros(2 * tasks * x.columns + 1, np.float32)
    cdef uint64_t[:, ::1] room = np.empty((x.count, 2), np.uint64)
    cdef int32_t[::1] order = np.empty(x.count, np.int32)
    cdef Scored* labels = <Scored*>&room[0, 0]
    cdef Level level
    for i in range(x.count):
        labels[i].id = i
    for i in range(depth):
        level = Level(x, labels, &centres[0], 1 << i, 0, extended(seed, i))
        run_tasks(split_clusters, &level, min(tasks, level.clusters), cost)
    for i in range(x.count):
        order[i] = labels[i].id
    return np.asarray(order)
