# cython: boundscheck=False, wraparound=False
"""Trained label trees, and the beam search for a text's best labels. docs/file-formats.md describes the arrays."""
import numpy as np

from pydl.errors import ArgumentError

cimport cython
cimport numpy as cnp
from libc.math cimport log
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, qsort
from libc.string cimport memset, strcmp

from pydl._core.buffer cimport Buffer, grown
from pydl._core.cpu._runtime.native cimport MapRows, NamedMap
from pydl._core.cpu._runtime.runtime cimport ceil_divide, kernels_for, run_spans
from pydl._core.heap cimport Scored, is_better, pop, sink
from pydl._core.linear.common cimport MAX_CHILDREN, MAX_NODES
from pydl._core.linear.matrix cimport Entry, Row, Rows, SparseMatrix
from pydl._core.text.key_table cimport fetch_to_read

cnp.import_array()


cdef extern from * nogil:
    enum: __ATOMIC_ACQ_REL
    void* __atomic_exchange_n(void** place, void* value, int order)


cdef enum:
    MAX_LEVELS = 24
    MAX_TREES = 16
    WEIGHTS_A_BUCKET = 4
    FEWEST_FOR_BUCKETS = 24  # A shorter list is quicker to add whole than to look into.
    FEATURES_AT_ONCE = 256

cdef cnp.ndarray NO_FLOATS = np.empty(0, np.float32)
cdef float[256] DECODED = [code * abs(code) for code in np.arange(256).astype(np.int8).tolist()]


cdef struct Tree:
    const int64_t* levels
    const int32_t* labels
    const int64_t* bounds
    const uint32_t* weights
    const float* scales
    const float* biases
    # A feature's weights are cut into buckets, each for the children of some neighbouring parents. Where they start
    # among its own is listed from bounds[feature] // WEIGHTS_A_BUCKET on. The root is parent 0, and node j is j + 1.
    uint32_t* starts
    ptrdiff_t depth, parents


cdef inline ptrdiff_t buckets_for(const Tree* tree, ptrdiff_t weights) noexcept nogil:
    if weights < FEWEST_FOR_BUCKETS or weights > UINT32_MAX or tree.parents == 1:
        return 0
    return min(weights // WEIGHTS_A_BUCKET - 1, tree.parents)


cdef inline uint64_t share_before(const Tree* tree, uint64_t parent) noexcept nogil:
    """In 2^-32, so that its bucket among n is this times n, shifted."""
    return ((parent << 32) + tree.parents - 1) // tree.parents


cdef void fill_buckets(Tree* tree, ptrdiff_t features, const uint32_t* shares, ptrdiff_t nodes) noexcept nogil:
    """`shares` has that of each node's parent. Whatever the weights are, the starts rise and stay among them."""
    cdef ptrdiff_t feature, i, size, buckets
    cdef const uint32_t* weights
    cdef uint32_t* starts
    for feature in range(features):
        weights, size = tree.weights + tree.bounds[feature], tree.bounds[feature + 1] - tree.bounds[feature]
        starts, buckets = tree.starts + tree.bounds[feature] // WEIGHTS_A_BUCKET, buckets_for(tree, size)
        for i in range(size if buckets else 0):
            starts[(<uint64_t>shares[min(<ptrdiff_t>(weights[i] >> 8), nodes - 1)] * buckets >> 32) + 1] = i + 1
        for i in range(buckets):
            starts[i + 1] = max(starts[i], starts[i + 1])


cdef struct Search:
    const Tree* trees
    ptrdiff_t tree_count, labels, beam, k, room
    uint32_t node_mask
    double sharpness
    void (*exp)(const MapRows*) noexcept nogil
    Rows x
    int32_t* best
    double* logits
    void** spare
    bint has_failed


cdef int by_id(const void* a, const void* b) noexcept nogil:
    return (<const Scored*>a).id - (<const Scored*>b).id


cdef void keep_best(Scored* items, ptrdiff_t count, ptrdiff_t k) noexcept nogil:
    """Leave a heap of the `k` best at the front. The rest is lost."""
    cdef ptrdiff_t i
    for i in range(k // 2 - 1, -1, -1):
        sink(items, k, i, items[i])
    for i in range(k, count):
        if items[i].score >= items[0].score and is_better(items[i], items[0]):
            sink(items, k, 0, items[i])


cdef struct Parent:
    double chance
    uint32_t first, stop  # Of its children, among all nodes.


cdef struct Stretch:
    uint64_t first, last  # The shares of the ends of a row of neighbouring parents.


cdef struct Run:
    const uint32_t* weights
    uint32_t size
    float value


cdef struct Workspace:
    float* sums  # For each node. Only those of the beam's children mean anything.
    int32_t* place_of  # For each label, 1 + its place in `labels`, or 0.
    Buffer buffer  # Of the rest.
    Scored* nodes
    Scored* labels
    Parent* parents
    Stretch* stretches
    Run* runs
    float* odds


cdef ptrdiff_t list_runs(
    const Tree* tree, const Entry* x, ptrdiff_t size, const Stretch* stretches, ptrdiff_t stretch_count, Run* runs
) noexcept nogil:
    """The weights that may be of the beam's children. With few branches on the data, the cache misses overlap."""
    cdef ptrdiff_t i, length, buckets, count = 0
    cdef uint32_t start, stop
    cdef const uint32_t* weights
    cdef const uint32_t* starts
    cdef Stretch stretch
    for i in range(size):
        buckets = buckets_for(tree, tree.bounds[x[i].column + 1] - tree.bounds[x[i].column])
        starts = tree.starts + tree.bounds[x[i].column] // WEIGHTS_A_BUCKET
        for stretch in stretches[:stretch_count]:
            fetch_to_read(<char*>(starts + (stretch.first * buckets >> 32)), 1)
    for i in range(size):
        weights = tree.weights + tree.bounds[x[i].column]
        length = tree.bounds[x[i].column + 1] - tree.bounds[x[i].column]
        buckets = buckets_for(tree, length)
        if not buckets:
            runs[count] = Run(weights, <uint32_t>length, x[i].value)
            count += length > 0
            continue
        starts, stop = tree.starts + tree.bounds[x[i].column] // WEIGHTS_A_BUCKET, 0
        for stretch in stretches[:stretch_count]:
            start = max(starts[stretch.first * buckets >> 32], stop)  # Two stretches may share a bucket.
            stop = starts[(stretch.last * buckets >> 32) + 1]
            fetch_to_read(<char*>(weights + start), 128)
            runs[count] = Run(weights + start, stop - start, x[i].value)
            count += stop > start
    return count


cdef void add_runs(const Run* runs, ptrdiff_t count, float* sums, uint32_t mask) noexcept nogil:
    cdef uint32_t weight
    cdef Run run
    for run in runs[:count]:
        for weight in run.weights[:run.size]:
            sums[(weight >> 8) & mask] += run.value * DECODED[<uint8_t>weight]


cdef ptrdiff_t walk(const Search* s, const Tree* tree, Row x, Workspace* w) noexcept nogil:
    """Leave the leaves under the last beam in `w.nodes`, by place in their level, and return their number."""
    cdef ptrdiff_t level, p, i, node, beam, stretches, size, count = 1, above = 1, offset = 0
    cdef uint64_t share
    cdef Parent parent
    cdef char* odds = <char*>w.odds
    cdef MapRows powers = MapRows(1, 0, [odds, odds, odds, odds], [1, 1, 1, 1], [0, 0, 0, 0], 0, 0)
    for i in range(x.size):
        fetch_to_read(<char*>(tree.weights + tree.bounds[x.entries[i].column]), 1)
    w.nodes[0] = Scored(1, 0)
    for level in range(tree.depth):
        beam = min(count, s.beam)
        keep_best(w.nodes, count, beam)
        qsort(w.nodes, beam, sizeof(Scored), by_id)
        stretches = 0
        for p in range(beam):
            node = w.nodes[p].id
            w.parents[p] = parent = Parent(
                w.nodes[p].score,
                offset + node * tree.levels[level] // above, offset + (node + 1) * tree.levels[level] // above,
            )
            memset(w.sums + parent.first, 0, (parent.stop - parent.first) * sizeof(float))
            share = share_before(tree, offset - above + node + 1)
            if not p or w.nodes[p - 1].id != node - 1:
                w.stretches[stretches].first = share
                stretches += 1
            w.stretches[stretches - 1].last = share
        i = 0
        while i < x.size:
            size = min(x.size - i, <ptrdiff_t>FEATURES_AT_ONCE)
            add_runs(w.runs, list_runs(tree, x.entries + i, size, w.stretches, stretches, w.runs), w.sums, s.node_mask)
            i += size
        count = 0
        for parent in w.parents[:beam]:
            for node in range(parent.first, parent.stop):
                w.odds[count] = <float>(-s.sharpness * (<double>w.sums[node] * tree.scales[node] + tree.biases[node]))
                count += 1
        powers.size, count = count, 0
        s.exp(&powers)
        for parent in w.parents[:beam]:
            for node in range(parent.first, parent.stop):
                w.nodes[count] = Scored(parent.chance / (1 + <double>w.odds[count]), node - offset)
                count += 1
        above = tree.levels[level]
        offset += above
    return count


cdef void rank(const Search* s, ptrdiff_t text, Workspace* w) noexcept nogil:
    cdef ptrdiff_t tree, i, found = 0
    cdef int32_t label, place
    cdef double chance
    cdef Scored worst
    for tree in range(s.tree_count):
        for i in range(walk(s, s.trees + tree, s.x.rows[text], w)):
            label = s.trees[tree].labels[w.nodes[i].id]
            place = w.place_of[label]
            if place:
                w.labels[place - 1].score += w.nodes[i].score
            else:
                w.labels[found] = Scored(w.nodes[i].score, label)
                found += 1
                w.place_of[label] = found
    for i in range(found):
        w.place_of[w.labels[i].id] = 0
    keep_best(w.labels, found, s.k)
    for i in range(s.k - 1, -1, -1):
        worst = pop(w.labels, i + 1)
        chance = min(max(worst.score / s.tree_count, 1e-300), 1 - 1e-15)
        s.best[text * s.k + i], s.logits[text * s.k + i] = worst.id, log(chance / (1 - chance))


cdef void free_workspace(Workspace* w) noexcept nogil:
    if w:
        free(w.buffer.start)
        free(w)


cdef Workspace* workspace_for(const Search* s) noexcept nogil:
    """The forest's spare one, unless another thread has it: a new one would take far longer than one text does."""
    cdef Workspace* w = <Workspace*>__atomic_exchange_n(s.spare, NULL, __ATOMIC_ACQ_REL)
    if not w:
        w = <Workspace*>calloc(sizeof(Workspace) + (s.node_mask + 1) * sizeof(float) + s.labels * sizeof(int32_t), 1)
    cdef size_t size = s.room * ((s.tree_count + 1) * sizeof(Scored) + sizeof(float))
    size += s.beam * (sizeof(Parent) + sizeof(Stretch) + FEATURES_AT_ONCE * sizeof(Run))
    if not w or not grown(&w.buffer, size):
        free_workspace(w)
        return NULL
    w.sums = <float*>(w + 1)
    w.place_of = <int32_t*>(w.sums + s.node_mask + 1)
    w.nodes = <Scored*>w.buffer.start
    w.labels = w.nodes + s.room
    w.parents = <Parent*>(w.labels + s.tree_count * s.room)
    w.stretches = <Stretch*>(w.parents + s.beam)
    w.runs = <Run*>(w.stretches + s.beam)
    w.odds = <float*>(w.runs + s.beam * FEATURES_AT_ONCE)
    return w


cdef void rank_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Search* s = <Search*>job
    cdef Workspace* w = workspace_for(s)
    cdef ptrdiff_t text
    if not w:
        s.has_failed = True
        return
    for text in range(start, stop):
        rank(s, text, w)
    free_workspace(<Workspace*>__atomic_exchange_n(s.spare, w, __ATOMIC_ACQ_REL))


cdef ptrdiff_t position_of_exp() except -1:
    cdef const NamedMap* maps = kernels_for(NO_FLOATS).maps
    cdef ptrdiff_t position = 0
    while strcmp(maps[position].name, "exp"):
        position += 1
    return position


cdef ptrdiff_t EXP = position_of_exp()


cdef Tree checked(tuple arrays, ptrdiff_t label_count, ptrdiff_t features) except *:
    """Whatever an address is computed from is checked. A weight's own node is masked as it is used."""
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
    return Tree(
        &levels[0], &labels[0], &bounds[0], &weights[0], &scales[0], &biases[0], NULL,
        levels.shape[0], sum(sizes) - label_count,
    )


cdef object with_buckets(Tree* tree, list levels, ptrdiff_t features):
    """Returns the owner of `tree.starts`."""
    cdef ptrdiff_t i, size = tree.bounds[features] // WEIGHTS_A_BUCKET + 1
    cdef uint32_t[::1] starts = np.zeros(size, np.uint32)
    children = [np.diff(np.arange(above + 1) * below // above) for above, below in zip([1, *levels], levels)]
    cdef uint32_t[::1] shares = np.repeat(np.arange(tree.parents, dtype=np.uint32), np.concatenate(children))
    for i in range(shares.shape[0]):
        shares[i] = share_before(tree, shares[i])
    tree.starts = &starts[0]
    fill_buckets(tree, features, &shares[0], shares.shape[0])
    return starts


@cython.final
cdef class Forest:
    """Trees over the same labels and features. Each is (levels, labels, bounds, weights, scales, biases)."""

    cdef Tree[MAX_TREES] trees
    cdef list arrays
    cdef ptrdiff_t count, labels, features, fewest_leaves, most_parents
    cdef uint32_t node_mask
    cdef void* spare  # A Workspace.

    def __dealloc__(self):
        free_workspace(<Workspace*>self.spare)

    def __cinit__(self, trees, ptrdiff_t labels, ptrdiff_t features):
        self.arrays, self.labels, self.features = [tuple(tree) for tree in trees], labels, features
        if not 1 <= len(self.arrays) <= MAX_TREES or features < 0:
            raise ArgumentError(f"label tree: a model has 1 to {<int>MAX_TREES} trees.")
        self.count, self.fewest_leaves = len(self.arrays), labels
        for i, arrays in enumerate(self.arrays):
            if len(arrays) != 6 or not all([isinstance(each, np.ndarray) for each in arrays]):
                raise ArgumentError("label tree: a tree is six arrays.")
            self.trees[i], levels = checked(arrays, labels, features), arrays[0].tolist()
            self.arrays[i] += (with_buckets(&self.trees[i], levels, features),)
            self.node_mask |= (1 << sum(levels).bit_length()) - 1
            self.most_parents = max(self.most_parents, self.trees[i].parents)
            if self.trees[i].depth > 1:
                self.fewest_leaves = min(self.fewest_leaves, labels // self.trees[i].levels[self.trees[i].depth - 2])

    def search(self, SparseMatrix matrix not None, ptrdiff_t k, ptrdiff_t beam, double sharpness):
        """The `k` best labels of each row, and the logits of their mean chance in the trees.

        A leaf's chance is the product of sigmoid(sharpness (w.x + b)) along its path, or 0 if the path left the beam.
        The beam is widened if it could hold fewer than `k` leaves.
        """
        if not 1 <= k <= self.labels or beam < 1 or not 0 < sharpness < 1e3 or matrix.rows.columns != self.features:
            raise ArgumentError("label tree: `k`, `beam`, `sharpness` or the number of features is out of range.")
        cdef ptrdiff_t count = matrix.rows.count
        cdef cnp.ndarray best = cnp.PyArray_EMPTY(2, [count, k], cnp.NPY_INT32, 0)
        cdef cnp.ndarray logits = cnp.PyArray_EMPTY(2, [count, k], cnp.NPY_FLOAT64, 0)
        beam = min(max(beam, ceil_divide(k, self.fewest_leaves)), self.most_parents)
        cdef Search job = Search(
            &self.trees[0], self.count, self.labels, beam, k, min(beam * MAX_CHILDREN, self.labels), self.node_mask,
            sharpness, kernels_for(NO_FLOATS).maps[EXP].map, matrix.rows,
            <int32_t*>cnp.PyArray_DATA(best), <double*>cnp.PyArray_DATA(logits), &self.spare, False,
        )
        run_spans(rank_span, &job, count, 10.0 * count * job.tree_count * job.room)
        if job.has_failed:
            raise MemoryError("Could not allocate a beam.")
        return best, logits
