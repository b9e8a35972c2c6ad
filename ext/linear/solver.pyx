# cython: boundscheck=False, wraparound=False
"""Training the nodes of a label tree: a linear SVM for each child, with all the children of a node side by side."""
import numpy as np

from pydl.errors import ArgumentError, OutOfMemoryError

from libc.math cimport copysignf, fabsf, lrintf, sqrtf
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from pydl._core.buffer cimport Buffer, ask_for_huge_pages, grown
from pydl._core.cpu._runtime.native cimport Kernels
from pydl._core.cpu._runtime.runtime cimport ceil_divide, kernels_for, run_tasks, threads_for
from pydl._core.linear.common cimport MAX_CHILDREN, MAX_NODES, claim, mark_use, random_below
from pydl._core.linear.matrix cimport Entry, Row, Rows, SparseMatrix, check_groups, fetch_row
from pydl._core.text.key_table cimport extended, fetch_to_read


cdef extern from "dual_descent.h" nogil:
    ctypedef struct DualStep:
        ptrdiff_t width, count
        const int32_t* rows
        const void* values
        void* weights
        const void* signs
        void* duals
        double ridge, curvature

    ctypedef struct DualKernels:
        ptrdiff_t lanes
        void (*step)(const DualStep*) noexcept nogil
        double (*largest)(ptrdiff_t width, const void* row) noexcept nogil

    const DualKernels* dual_descent_kernels(const Kernels*)


cdef struct Weight:
    int32_t feature, child
    float value


cdef struct Job:
    const DualKernels* kernels
    Rows x
    const int32_t* texts
    const int32_t* children
    const int64_t* bounds
    const int64_t* firsts
    const int32_t* start_rows  # Or NULL.
    ptrdiff_t nodes, next, passes
    float ridge, bias, smallest
    uint64_t seed
    float* scales
    float* biases
    uint64_t** kept  # For each node, memory of its own, or NULL if there was none to be had.
    int64_t* kept_counts


cdef struct Example:
    # Its text belongs to children[first:stop]. From `at` in the node's `indices` and `values` it has `shared` rows,
    # of which the first is the bias, and then up to `size` the features that no other example has.
    int64_t first, stop, at
    ptrdiff_t shared, size
    float ridge, curvature


cdef struct Node:
    ptrdiff_t first_child, children, width, count, entries, features, rows, found
    Example* examples
    int32_t* indices
    float* values
    float* duals  # (count, width)
    float* weights  # (rows, width). Row 0 is the bias.
    # The rest is kept from node to node.
    int32_t* row_of  # For each feature, its row; or -1 if one example has it, and 0 if none has.
    int32_t* seen  # The features that examples have.
    Buffer example_buffer, entry_buffer, order_buffer, block_buffer, found_buffer


cdef Entry NO_ENTRY  # C allows no arithmetic on a null pointer, not even in a loop over nothing.


cdef inline Row start_of(const Job* job, const Node* node, ptrdiff_t child) noexcept nogil:
    cdef int32_t row = job.start_rows[node.first_child - job.firsts[0] + child]
    return job.x.rows[row] if row >= 0 else Row(&NO_ENTRY, 0)


cdef void index_examples(const Job* job, ptrdiff_t index, Node* node) noexcept nogil:
    """A feature of one example alone needs no row: its weights are its value times that example's duals."""
    cdef ptrdiff_t at, features = 0, stop = job.bounds[index + 1]
    cdef int32_t rows = 1
    cdef int32_t* row_of = node.row_of
    cdef int32_t* seen = node.seen
    cdef Entry entry
    cdef Row x
    node.count = node.entries = 0
    for at in range(job.bounds[index], stop):
        fetch_row(job.x.rows[job.texts[min(at + 2, stop - 1)]])
        if node.count and job.texts[at] == job.texts[at - 1]:
            node.examples[node.count - 1].stop += 1
            continue
        x = job.x.rows[job.texts[at]]
        node.examples[node.count] = Example(at, at + 1, node.entries, 0, x.size + 1, 0, 0)
        node.count, node.entries = node.count + 1, node.entries + x.size + 1
        for entry in x.entries[:x.size]:
            seen[features] = entry.column
            features += row_of[entry.column] == 0
            rows += mark_use(row_of + entry.column, rows)
    for at in range(node.children if job.start_rows else 0):
        x = start_of(job, node, at)
        for entry in x.entries[:x.size]:
            seen[features] = entry.column
            features += row_of[entry.column] == 0
            if row_of[entry.column] <= 0:
                row_of[entry.column], rows = rows, rows + 1
    node.features, node.rows = features, rows


cdef void load_start(const Job* job, Node* node) noexcept nogil:
    cdef ptrdiff_t child
    cdef Entry entry
    cdef Row start
    for child in range(node.children):  # Until a child is solved, `biases` has that of its start.
        start = start_of(job, node, child)
        node.weights[child] = job.biases[node.first_child - job.firsts[0] + child] / job.bias
        for entry in start.entries[:start.size]:
            node.weights[node.row_of[entry.column] * node.width + child] += entry.value


cdef void copy_example(const Job* job, Node* node, Example* example) noexcept nogil:
    """Every pass then reads the node's own rows, without looking them up."""
    cdef Row x = job.x.rows[job.texts[example.first]]
    cdef int32_t* indices = node.indices + example.at
    cdef float* values = node.values + example.at
    cdef ptrdiff_t front = 1, back = x.size
    cdef float square, squares = 0, unshared = 0
    cdef int32_t row
    cdef Entry entry
    indices[0], values[0] = 0, job.bias
    for entry in x.entries[:x.size]:
        row, square = node.row_of[entry.column], entry.value * entry.value
        # Written at both ends and kept at one, since a branch could not be predicted.
        indices[back], values[back] = entry.column, entry.value
        indices[front], values[front] = row + (row < 0) * (entry.column + 1), entry.value
        front, back = front + (row > 0), back - (row < 0)
        squares += square
        unshared += square * <float>(<int32_t>(<uint32_t>row >> 31))
    example.shared, example.ridge = front, job.ridge + unshared
    example.curvature = job.ridge + squares + job.bias * job.bias


cdef inline void fetch_example(const Node* node, ptrdiff_t number) noexcept nogil:
    cdef const Example* example = node.examples + number
    fetch_to_read(<char*>(node.indices + example.at), min(example.shared, 256) * sizeof(int32_t))
    fetch_to_read(<char*>(node.values + example.at), min(example.shared, 256) * sizeof(float))
    fetch_to_read(<char*>(node.duals + number * node.width), node.width * sizeof(float))


cdef void take_pass(const Job* job, Node* node, const int32_t* order) noexcept nogil:
    cdef float[MAX_CHILDREN] signs
    cdef ptrdiff_t at, i
    cdef const Example* example
    cdef DualStep step
    for i in range(node.width):
        signs[i] = -1 if i < node.children else 0
    for at in range(node.count):
        fetch_to_read(<char*>(node.examples + order[min(at + 3, node.count - 1)]), 2 * sizeof(Example))
        fetch_example(node, order[min(at + 1, node.count - 1)])
        example = node.examples + order[at]
        for i in range(example.first, example.stop):
            signs[job.children[i] - node.first_child] = 1
        step = DualStep(
            node.width, example.shared, node.indices + example.at, node.values + example.at, node.weights, &signs[0],
            node.duals + order[at] * node.width, example.ridge, example.curvature,
        )
        job.kernels.step(&step)
        for i in range(example.first, example.stop):
            signs[job.children[i] - node.first_child] = -1


cdef inline bint keep_large(
    const Job* job, Node* node, int32_t feature, const float* values, float factor
) noexcept nogil:
    cdef float largest = job.kernels.largest(node.width, values)
    if fabsf(factor) * largest <= job.smallest:
        return True
    cdef Weight* found = <Weight*>grown(&node.found_buffer, (node.found + node.children) * sizeof(Weight))
    cdef ptrdiff_t child, count = node.found
    cdef float smallest = job.smallest
    if not found:
        return False
    for child in range(node.children):
        found[count] = Weight(feature, child, factor * values[child])
        count += fabsf(factor * values[child]) > smallest
    node.found = count
    return True


cdef bint prune(const Job* job, Node* node) noexcept nogil:
    cdef ptrdiff_t number, i
    cdef int32_t row
    cdef float largest
    cdef float* duals
    cdef const Example* example
    node.found = 0
    for i in range(node.features):
        row = node.row_of[node.seen[i]]
        if row > 0 and not keep_large(job, node, node.seen[i], node.weights + row * node.width, 1):
            return False
    for number in range(node.count):
        example, duals = node.examples + number, node.duals + number * node.width
        largest = job.kernels.largest(node.width, duals)
        for i in range(example.at + example.shared, example.at + example.size):
            if fabsf(node.values[i]) * largest > job.smallest:
                if not keep_large(job, node, node.indices[i], duals, node.values[i]):
                    return False
    return True


cdef void quantise(const Job* job, ptrdiff_t index, const Node* node) noexcept nogil:
    """A weight is scale q |q| for a byte q, so that the many small ones have finer steps than the few large."""
    cdef const Weight* found = <Weight*>node.found_buffer.start
    cdef float* scales = job.scales + node.first_child - job.firsts[0]
    cdef uint64_t* kept = <uint64_t*>calloc(node.found + 1, sizeof(uint64_t))
    cdef ptrdiff_t i
    cdef uint8_t code
    if not kept:
        return
    for i in range(node.found):
        scales[found[i].child] = max(scales[found[i].child], fabsf(found[i].value) / (127 * 127))
    for i in range(node.found):
        code = <uint8_t>lrintf(copysignf(sqrtf(fabsf(found[i].value) / scales[found[i].child]), found[i].value))
        kept[i] = <uint64_t>found[i].feature << 32 | <uint64_t>(node.first_child + found[i].child) << 8 | code
    for i in range(node.children):
        # Without examples a node has learnt nothing, which must not read as an even chance.
        job.biases[node.first_child - job.firsts[0] + i] = node.weights[i] * job.bias if node.count else -1
    job.kept[index], job.kept_counts[index] = kept, node.found


cdef void solve_node(const Job* job, ptrdiff_t index, Node* node) noexcept nogil:
    cdef ptrdiff_t i, other, _pass, pairs = job.bounds[index + 1] - job.bounds[index]
    node.first_child, node.children = job.firsts[index], job.firsts[index + 1] - job.firsts[index]
    node.width = ceil_divide(node.children, job.kernels.lanes) * job.kernels.lanes
    node.examples = <Example*>grown(&node.example_buffer, pairs * sizeof(Example))
    cdef int32_t* order = <int32_t*>grown(&node.order_buffer, pairs * sizeof(int32_t))
    if not node.examples or not order:
        return
    index_examples(job, index, node)
    cdef size_t size = (node.rows + node.count) * node.width * sizeof(float)
    cdef uintptr_t block = <uintptr_t>grown(&node.block_buffer, size + 64)
    cdef uint64_t state = extended(job.seed, node.first_child)
    node.indices = <int32_t*>grown(&node.entry_buffer, node.entries * (sizeof(int32_t) + sizeof(float)))
    if block and node.indices:
        ask_for_huge_pages(<void*>block, size)
        ask_for_huge_pages(node.indices, node.entry_buffer.size)
        node.values = <float*>(node.indices + node.entries)
        for i in range(node.count):
            order[i] = i
            fetch_row(job.x.rows[job.texts[node.examples[min(i + 1, node.count - 1)].first]])
            copy_example(job, node, node.examples + i)
        node.weights = <float*>memset(<void*>((block + 63) // 64 * 64), 0, size)
        node.duals = node.weights + node.rows * node.width
        if job.start_rows:
            load_start(job, node)
        for _pass in range(job.passes):
            for i in range(node.count):
                other = i + random_below(&state, node.count - i)
                order[i], order[other] = order[other], order[i]
            take_pass(job, node, order)
        if prune(job, node):
            quantise(job, index, node)
    for i in range(node.features):
        node.row_of[node.seen[i]] = 0


cdef void solve_nodes(void* argument, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Node node
    memset(&node, 0, sizeof(Node))
    node.row_of = <int32_t*>calloc(2 * job.x.columns + 1, sizeof(int32_t))
    if not node.row_of:
        return
    node.seen = node.row_of + job.x.columns
    cdef ptrdiff_t index = claim(&job.next)
    while index < job.nodes:
        solve_node(job, index, &node)
        index = claim(&job.next)
    free(node.row_of)
    free(node.example_buffer.start)
    free(node.entry_buffer.start)
    free(node.order_buffer.start)
    free(node.block_buffer.start)
    free(node.found_buffer.start)


def solve(
    SparseMatrix matrix not None, const int32_t[::1] texts not None, const int32_t[::1] children not None,
    const int64_t[::1] bounds not None, const int64_t[::1] firsts not None,
    const int32_t[::1] start_rows=None, const float[::1] start_biases=None,
    *, float cost, float bias, ptrdiff_t passes, float smallest, uint64_t seed,
):
    """Train the children firsts[n] to firsts[n + 1] of each node n, on the rows of `matrix` that belong to any of them.

    For i from bounds[n] to bounds[n + 1], texts[i] belongs to children[i], and equal texts are neighbours. A child
    minimises |w|^2 / 2 + cost sum(max(0, 1 - y w.x)^2), where x has one more feature of the value `bias`.
    With `start_rows`, |w - start|^2 stands for |w|^2. A child's start is that row of `matrix`, or 0 for -1, and its
    `start_biases`. Both have an item for each child.
    Returns the weights above `smallest` as feature << 32 | child << 8 | byte, and each child's scale and bias.
    """
    check_groups(texts, bounds, matrix.rows.count)
    cdef ptrdiff_t node, i, at = 0, nodes = bounds.shape[0] - 1
    if children.shape[0] != texts.shape[0] or firsts.shape[0] != nodes + 1:
        raise ArgumentError("label tree: each text needs a child, and each node a first child.")
    if not (1e-9 < cost < 1e9 and smallest >= 1e-9 and abs(bias) < 1e6):
        raise ArgumentError("label tree: `cost` and `smallest` must be positive, and `bias` finite.")
    for node in range(nodes):
        if not 0 <= firsts[node] < firsts[node + 1] < min(firsts[node] + MAX_CHILDREN + 1, <int64_t>MAX_NODES):
            raise ArgumentError(f"label tree: a node has 1 to {<int>MAX_CHILDREN} children, numbered below 2^24.")
        for i in range(bounds[node], bounds[node + 1]):
            if not firsts[node] <= children[i] < firsts[node + 1]:
                raise ArgumentError("label tree: a text belongs to a child of another node.")
    scales, biases = np.zeros((2, firsts[nodes] - firsts[0] + 1), np.float32)
    if start_rows is not None:
        if start_biases is None or not start_rows.shape[0] == start_biases.shape[0] == len(biases) - 1:
            raise ArgumentError("label tree: each child needs a row and a bias to start from.")
        if np.max(start_rows, initial=-1) >= matrix.rows.count or not (np.abs(start_biases) < 1e6 * abs(bias)).all():
            raise ArgumentError("label tree: a row or a bias to start from is out of range.")
        biases[:len(biases) - 1] = start_biases
    cdef float[::1] scale_view = scales, bias_view = biases
    cdef int64_t[::1] counts = np.zeros(nodes + 1, np.int64)
    cdef uintptr_t[::1] kept = np.zeros(nodes + 1, np.uintp)
    cdef uint64_t[::1] weights
    cdef Job job = Job(
        dual_descent_kernels(kernels_for(scales)), matrix.rows, &texts[0], &children[0], &bounds[0], &firsts[0], NULL,
        nodes, 0, passes, 0.5 / cost, bias, smallest, seed,
        &scale_view[0], &bias_view[0], <uint64_t**>&kept[0], &counts[0],
    )
    if start_rows is not None:
        job.start_rows = &start_rows[0]
    cdef double work = 1000.0 * passes * (bounds[nodes] - bounds[0])
    try:
        run_tasks(solve_nodes, &job, min(threads_for(work), nodes), work)
        if not np.all(kept[:nodes]):
            raise OutOfMemoryError("There is no room to train a node of the label tree. Raise --min-count.")
        weights = np.empty(np.sum(counts), np.uint64)
        for node in range(nodes):
            memcpy(&weights[0] + at, job.kept[node], counts[node] * sizeof(uint64_t))
            at += counts[node]
    finally:
        for node in range(nodes):
            free(job.kept[node])
    return np.asarray(weights), scales[:len(scales) - 1], biases[:len(biases) - 1]
