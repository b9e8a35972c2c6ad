# cython: boundscheck=False, wraparound=False
"""Trained label trees, and the beam search for a text's best labels. docs/file-formats.md describes the arrays."""
import numpy as np

from pydl.errors import ArgumentError

cimport cython
from libc.math cimport exp, log
from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t
from libc.stdlib cimport calloc, free, malloc, qsort

from pydl._core.cpu.runtime cimport ceil_divide, run_spans
from pydl._core.linear.common cimport MAX_CHILDREN, MAX_NODES, Scored, is_better, select_best
from pydl._core.linear.matrix cimport Entry, Rows, SparseMatrix


cdef extern from *:
    void __builtin_prefetch(const void* address) nogil


cdef enum:
    MAX_LEVELS = 24
    MAX_TREES = 16


cdef struct Tree:
    const int64_t* levels
    const int32_t* labels
    const int64_t* bounds
    const uint32_t* weights
    const float* scales
    const float* biases
    ptrdiff_t depth


cdef struct Cursor:
    # What is left of one feature's weights. They are in order of node, and so of level.
    const uint32_t* at
    const uint32_t* end


cdef struct Search:
    const Tree* trees
    ptrdiff_t tree_count, labels, beam, k, room
    double sharpness
    Rows x
    const int64_t* rows
    int32_t* best
    double* logits
    bint has_failed


cdef inline const uint32_t* first_from(const uint32_t* at, const uint32_t* end, uint32_t key) noexcept nogil:
    """Binary search, without branches that depend on the data."""
    cdef ptrdiff_t half, size = end - at
    if not size or at[0] >= key:
        return at
    while size > 1:
        half = size // 2
        at += half * (at[half] < key)
        size -= half
    return at + 1


cdef int by_id(const void* a, const void* b) noexcept nogil:
    return (<const Scored*>a).id - (<const Scored*>b).id


cdef int by_score(const void* a, const void* b) noexcept nogil:
    return is_better((<Scored*>b)[0], (<Scored*>a)[0]) - is_better((<Scored*>a)[0], (<Scored*>b)[0])


cdef struct Parent:
    double chance
    uint32_t first, count  # Of its children, among all nodes.
    float* sums


cdef struct Workspace:
    Scored* nodes
    Scored* labels
    Parent* parents
    float* sums
    Cursor* cursors
    int32_t* place_of  # For each label, 1 + its place in `labels`, or 0.


cdef inline void add_feature(Cursor* cursor, float value, const Parent* parents, ptrdiff_t count) noexcept nogil:
    cdef const uint32_t* at = cursor.at
    cdef const uint32_t* end = cursor.end
    cdef ptrdiff_t p
    cdef uint32_t child
    cdef int code
    for p in range(count):
        at = first_from(at, end, parents[p].first << 8)
        while at < end:
            child, code = (at[0] >> 8) - parents[p].first, <int8_t>at[0]
            if child >= parents[p].count:
                break
            parents[p].sums[child] += value * (code * abs(code))
            at += 1
        if at == end:
            break
    cursor.at = at


cdef ptrdiff_t walk(const Search* s, const Tree* tree, const Entry* x, ptrdiff_t size, Workspace* w) noexcept nogil:
    """Leave the leaves under the last beam in `w.nodes`, by place in their level, and return their number."""
    cdef ptrdiff_t level, p, i, node, first, beam, count = 1, above = 1, offset = 0
    cdef double margin
    for i in range(size):
        w.cursors[i] = Cursor(tree.weights + tree.bounds[x[i].column], tree.weights + tree.bounds[x[i].column + 1])
        __builtin_prefetch(w.cursors[i].at)
    w.nodes[0] = Scored(1, 0)
    for level in range(tree.depth):
        beam = min(count, s.beam)
        select_best(w.nodes, count, beam)
        qsort(w.nodes, beam, sizeof(Scored), by_id)
        count = 0
        for p in range(beam):
            first = w.nodes[p].id * tree.levels[level] // above
            i = (w.nodes[p].id + 1) * tree.levels[level] // above - first
            w.parents[p] = Parent(w.nodes[p].score, offset + first, i, w.sums + count)
            count += i
        for i in range(count):
            w.sums[i] = 0
        for i in range(size):
            add_feature(w.cursors + i, x[i].value, w.parents, beam)
        count = 0
        for p in range(beam):
            for node in range(w.parents[p].first, w.parents[p].first + w.parents[p].count):
                margin = <double>w.sums[count] * tree.scales[node] + tree.biases[node]
                w.nodes[count] = Scored(w.parents[p].chance / (1 + exp(-s.sharpness * margin)), node - offset)
                count += 1
        above = tree.levels[level]
        offset += above
    return count


cdef void rank(const Search* s, ptrdiff_t text, Workspace* w) noexcept nogil:
    cdef ptrdiff_t tree, i, found = 0, row = s.rows[text] if s.rows else text
    cdef int32_t label
    cdef ptrdiff_t start = s.x.bounds[row], size = s.x.bounds[row + 1] - start
    cdef double chance
    for tree in range(s.tree_count):
        for i in range(walk(s, s.trees + tree, s.x.entries + start, size, w)):
            label = s.trees[tree].labels[w.nodes[i].id]
            if not w.place_of[label]:
                w.labels[found] = Scored(0, label)
                found += 1
                w.place_of[label] = found
            w.labels[w.place_of[label] - 1].score += w.nodes[i].score
    for i in range(found):
        w.place_of[w.labels[i].id] = 0
    select_best(w.labels, found, s.k)
    qsort(w.labels, s.k, sizeof(Scored), by_score)
    for i in range(s.k):
        chance = min(max(w.labels[i].score / s.tree_count, 1e-300), 1 - 1e-15)
        s.best[text * s.k + i], s.logits[text * s.k + i] = w.labels[i].id, log(chance / (1 - chance))


cdef void rank_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Search* s = <Search*>job
    cdef ptrdiff_t text, row, longest = 1
    for text in range(start, stop):
        row = s.rows[text] if s.rows else text
        longest = max(longest, s.x.bounds[row + 1] - s.x.bounds[row])
    cdef Workspace w = Workspace(
        <Scored*>malloc(s.room * sizeof(Scored)), <Scored*>malloc(s.tree_count * s.room * sizeof(Scored)),
        <Parent*>malloc(s.beam * sizeof(Parent)), <float*>malloc(s.room * sizeof(float)),
        <Cursor*>malloc(longest * sizeof(Cursor)), <int32_t*>calloc(s.labels, sizeof(int32_t)),
    )
    if w.nodes and w.labels and w.parents and w.sums and w.cursors and w.place_of:
        for text in range(start, stop):
            rank(s, text, &w)
    else:
        s.has_failed = True
    free(w.nodes)
    free(w.labels)
    free(w.parents)
    free(w.sums)
    free(w.cursors)
    free(w.place_of)


cdef Tree checked(tuple arrays, ptrdiff_t label_count, ptrdiff_t features) except *:
    """Whatever an address is computed from is checked. A weight's own node is checked as it is used."""
    cdef const int64_t[::1] levels = arrays[0], bounds = arrays[2]
    cdef const int32_t[::1] labels = arrays[1]
    cdef const uint32_t[::1] weights = arrays[3]
    cdef const float[::1] scales = arrays[4], biases = arrays[5]
    sizes = [1, *arrays[0][:MAX_LEVELS + 1].tolist()]
    if not 1 <= levels.shape[0] <= MAX_LEVELS or sizes[len(sizes) - 1] != label_count or sum(sizes) > MAX_NODES:
        raise ArgumentError("label tree: its levels do not end with one node for each label.")
    if not all([above <= below <= above * MAX_CHILDREN for above, below in zip(sizes, sizes[1:])]):
        raise ArgumentError(f"label tree: a node must have 1 to {<int>MAX_CHILDREN} children.")
    if labels.shape[0] != label_count or not np.array_equal(np.sort(labels), np.arange(label_count)):
        raise ArgumentError("label tree: each label must have one leaf.")
    for values in arrays[4:]:
        if len(values) != sum(sizes) - 1 or not np.isfinite(values).all():
            raise ArgumentError("label tree: each node must have a finite scale and bias.")
    if bounds.shape[0] != features + 1 or bounds[0] or bounds[features] != weights.shape[0]:
        raise ArgumentError("label tree: its bounds do not match its features and weights.")
    if (arrays[2][1:] < arrays[2][:features]).any():
        raise ArgumentError("label tree: its bounds must rise.")
    return Tree(&levels[0], &labels[0], &bounds[0], &weights[0], &scales[0], &biases[0], levels.shape[0])


@cython.final
cdef class Forest:
    """Trees over the same labels and features. Each is (levels, labels, bounds, weights, scales, biases)."""

    cdef Tree[MAX_TREES] trees
    cdef list arrays
    cdef ptrdiff_t labels, features, fewest_leaves

    def __cinit__(self, trees, ptrdiff_t labels, ptrdiff_t features):
        self.arrays, self.labels, self.features = [tuple(tree) for tree in trees], labels, features
        if not 1 <= len(self.arrays) <= MAX_TREES or features < 0:
            raise ArgumentError(f"label tree: a model has 1 to {<int>MAX_TREES} trees.")
        self.fewest_leaves = labels
        for i, arrays in enumerate(self.arrays):
            if len(arrays) != 6 or not all([isinstance(each, np.ndarray) for each in arrays]):
                raise ArgumentError("label tree: a tree is six arrays.")
            self.trees[i] = checked(arrays, labels, features)
            if self.trees[i].depth > 1:
                self.fewest_leaves = min(self.fewest_leaves, labels // self.trees[i].levels[self.trees[i].depth - 2])

    def search(self, SparseMatrix matrix not None, ptrdiff_t k, ptrdiff_t beam, double sharpness, rows=None):
        """The `k` best labels of each row, or of those in `rows`, and the logits of their mean chance in the trees.

        A leaf's chance is the product of sigmoid(sharpness (w.x + b)) along its path, or 0 if the path left the beam.
        The beam is widened if it could hold fewer than `k` leaves.
        """
        if not 1 <= k <= self.labels or beam < 1 or not 0 < sharpness < 1e3 or matrix.rows.columns != self.features:
            raise ArgumentError("label tree: `k`, `beam`, `sharpness` or the number of features is out of range.")
        cdef const int64_t[::1] chosen = rows
        cdef ptrdiff_t i, count = matrix.rows.count if rows is None else chosen.shape[0]
        for i in range(0 if rows is None else count):
            if not 0 <= chosen[i] < matrix.rows.count:
                raise ArgumentError("label tree: a row lies outside the matrix.")
        best, logits = np.empty((count, k), np.int32), np.empty((count, k))
        cdef int32_t[:, ::1] best_view = best
        cdef double[:, ::1] logit_view = logits
        beam = min(max(beam, ceil_divide(k, self.fewest_leaves)), self.labels)
        cdef Search job = Search(
            &self.trees[0], len(self.arrays), self.labels, beam, k, min(beam * MAX_CHILDREN, self.labels), sharpness,
            matrix.rows, NULL, &best_view[0, 0], &logit_view[0, 0], False,
        )
        if rows is not None:
            job.rows = &chosen[0]
        run_spans(rank_span, &job, count, 10.0 * count * job.tree_count * job.room)
        if job.has_failed:
            raise MemoryError("Could not allocate a beam.")
        return best, logits
