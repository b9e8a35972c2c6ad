# cython: boundscheck=False, wraparound=False
"""Training the nodes of a label tree: a linear SVM for each child, with all the children of a node side by side."""
import numpy as np

from pydl.errors import ArgumentError, OutOfMemoryError

from libc.math cimport copysignf, fabsf, lrintf, sqrtf
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset

from pydl._core.cpu.native cimport Kernels
from pydl._core.cpu.runtime cimport ceil_divide, kernels_for, run_tasks, threads_for
from pydl._core.linear.common cimport MAX_CHILDREN, MAX_NODES, claim, random_below
from pydl._core.linear.matrix cimport Entry, Rows, SparseMatrix, check_groups
from pydl._core.text cimport extended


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

    const DualKernels* dual_descent_kernels(const Kernels*)


cdef struct Buffer:
    char* start
    size_t size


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
    ptrdiff_t nodes, next, passes
    float ridge, bias, smallest
    uint64_t seed
    float* scales
    float* biases
    uint64_t** kept  # For each node, memory of its own, or NULL if there was none to be had.
    int64_t* kept_counts


cdef struct Node:
    # The example e is the text texts[starts[e]], which belongs to children[starts[e]:starts[e + 1]].
    ptrdiff_t first_child, children, width, examples, features, rows, found
    int64_t* starts
    float* duals  # (examples, width)
    float* weights  # (rows, width). Row 0 is the bias.
    # The rest is kept from node to node.
    int32_t* row_of  # For each feature, its row; or -1 if one example has it, and 0 if none has.
    int32_t* seen  # The features that examples have.
    int32_t* step_rows
    float* step_values
    Buffer starts_buffer, order_buffer, block_buffer, found_buffer


cdef void* grown(Buffer* buffer, size_t size) noexcept nogil:
    cdef void* moved
    if size > buffer.size:
        moved = realloc(buffer.start, size + size // 4)
        if not moved:
            return NULL
        buffer[0] = Buffer(<char*>moved, size + size // 4)
    return buffer.start


cdef void index_examples(const Job* job, ptrdiff_t index, Node* node) noexcept nogil:
    """A feature of one example alone needs no row: its weights are its value times that example's duals."""
    cdef ptrdiff_t at, i, features = 0, rows = 1
    cdef int32_t column, text, state
    node.examples = 0
    for at in range(job.bounds[index], job.bounds[index + 1]):
        text = job.texts[at]
        if node.examples and text == job.texts[at - 1]:
            continue
        node.starts[node.examples] = at
        node.examples += 1
        for i in range(job.x.bounds[text], job.x.bounds[text + 1]):
            column = job.x.entries[i].column
            state = node.row_of[column]
            node.seen[features] = column
            features += state == 0
            node.row_of[column] = state + (state == -1) * (rows + 1) - (state == 0)
            rows += state == -1
    node.starts[node.examples], node.features, node.rows = job.bounds[index + 1], features, rows


cdef void descend(const Job* job, Node* node, ptrdiff_t example) noexcept nogil:
    cdef float[MAX_CHILDREN] signs
    cdef ptrdiff_t i, count = 1
    cdef int32_t row, text = job.texts[node.starts[example]]
    cdef float square, squares = 0, unshared = 0
    cdef Entry entry
    for i in range(node.width):
        signs[i] = -1 if i < node.children else 0
    for i in range(node.starts[example], node.starts[example + 1]):
        signs[job.children[i] - node.first_child] = 1
    node.step_rows[0], node.step_values[0] = 0, job.bias
    for i in range(job.x.bounds[text], job.x.bounds[text + 1]):
        entry = job.x.entries[i]
        row, square = node.row_of[entry.column], entry.value * entry.value
        node.step_rows[count], node.step_values[count] = row, entry.value
        count += row > 0
        squares += square
        unshared += square * <float>(<uint32_t>row >> 31)
    cdef DualStep step = DualStep(
        node.width, count, node.step_rows, node.step_values, node.weights, &signs[0],
        node.duals + example * node.width,
        job.ridge + unshared, job.ridge + squares + job.bias * job.bias,
    )
    job.kernels.step(&step)


cdef inline bint keep_large(
    const Job* job, Node* node, int32_t feature, const float* values, float factor
) noexcept nogil:
    cdef Weight* found = <Weight*>grown(&node.found_buffer, (node.found + node.children) * sizeof(Weight))
    cdef ptrdiff_t child
    if not found:
        return False
    for child in range(node.children):
        if fabsf(factor * values[child]) > job.smallest:
            found[node.found] = Weight(feature, child, factor * values[child])
            node.found += 1
    return True


cdef bint prune(const Job* job, Node* node) noexcept nogil:
    cdef ptrdiff_t example, i
    cdef int32_t row, text
    cdef float largest
    cdef float* duals
    cdef Entry entry
    node.found = 0
    for i in range(node.features):
        row = node.row_of[node.seen[i]]
        if row > 0 and not keep_large(job, node, node.seen[i], node.weights + row * node.width, 1):
            return False
    for example in range(node.examples):
        text, duals, largest = job.texts[node.starts[example]], node.duals + example * node.width, 0
        for i in range(node.children):
            largest = max(largest, fabsf(duals[i]))
        for i in range(job.x.bounds[text], job.x.bounds[text + 1]):
            entry = job.x.entries[i]
            if fabsf(entry.value) * largest > job.smallest and node.row_of[entry.column] < 0:
                if not keep_large(job, node, entry.column, duals, entry.value):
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
        job.biases[node.first_child - job.firsts[0] + i] = node.weights[i] * job.bias if node.examples else -1
    job.kept[index], job.kept_counts[index] = kept, node.found


cdef void solve_node(const Job* job, ptrdiff_t index, Node* node) noexcept nogil:
    cdef ptrdiff_t i, other, _pass, pairs = job.bounds[index + 1] - job.bounds[index]
    node.first_child, node.children = job.firsts[index], job.firsts[index + 1] - job.firsts[index]
    node.width = ceil_divide(node.children, job.kernels.lanes) * job.kernels.lanes
    node.starts = <int64_t*>grown(&node.starts_buffer, (pairs + 1) * sizeof(int64_t))
    cdef int32_t* order = <int32_t*>grown(&node.order_buffer, (pairs + 1) * sizeof(int32_t))
    if not node.starts or not order:
        return
    index_examples(job, index, node)
    cdef size_t size = (node.rows + node.examples) * node.width * sizeof(float)
    cdef uintptr_t block = <uintptr_t>grown(&node.block_buffer, size + 64)
    cdef uint64_t state = extended(job.seed, node.first_child)
    if block:
        node.weights = <float*>memset(<void*>((block + 63) // 64 * 64), 0, size)
        node.duals = node.weights + node.rows * node.width
        for i in range(node.examples):
            order[i] = i
        for _pass in range(job.passes):
            for i in range(node.examples):
                other = i + random_below(&state, node.examples - i)
                order[i], order[other] = order[other], order[i]
                descend(job, node, order[i])
        if prune(job, node):
            quantise(job, index, node)
    for i in range(node.features):
        node.row_of[node.seen[i]] = 0


cdef void solve_nodes(void* argument, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef ptrdiff_t index, size = 3 * job.x.columns + 2  # Terms of three kinds could share a hash, and so a column.
    cdef Node node
    memset(&node, 0, sizeof(Node))
    node.row_of = <int32_t*>calloc(4 * size, sizeof(int32_t))
    if not node.row_of:
        return
    node.seen, node.step_rows = node.row_of + size, node.row_of + 2 * size
    node.step_values = <float*>(node.row_of + 3 * size)
    index = claim(&job.next)
    while index < job.nodes:
        solve_node(job, index, &node)
        index = claim(&job.next)
    free(node.row_of)
    free(node.starts_buffer.start)
    free(node.order_buffer.start)
    free(node.block_buffer.start)
    free(node.found_buffer.start)


def solve(
    SparseMatrix matrix not None, const int32_t[::1] texts not None, const int32_t[::1] children not None,
    const int64_t[::1] bounds not None, const int64_t[::1] firsts not None,
    *, float cost, float bias, ptrdiff_t passes, float smallest, uint64_t seed,
):
    """Train the children firsts[n] to firsts[n + 1] of each node n, on the rows of `matrix` that belong to any of them.

    For i from bounds[n] to bounds[n + 1], texts[i] belongs to children[i], and equal texts are neighbours. A child
    minimises |w|^2 / 2 + cost sum(max(0, 1 - y w.x)^2), where x has one more feature of the value `bias`.
    Returns the weights above `smallest` as feature << 32 | child << 8 | byte, and each child's scale and bias.
    """
    check_groups(texts, bounds, matrix.rows.count)
    cdef ptrdiff_t node, i, at = 0, nodes = bounds.shape[0] - 1
    if children.shape[0] != texts.shape[0] or firsts.shape[0] != nodes + 1:
        raise ArgumentError("label tree: each text needs a child, and each node a first child.")
    if not (cost > 0 and smallest >= 1e-9):
        raise ArgumentError("label tree: `cost` and `smallest` must be positive.")
    for node in range(nodes):
        if not 0 <= firsts[node] < firsts[node + 1] < min(firsts[node] + MAX_CHILDREN + 1, <int64_t>MAX_NODES):
            raise ArgumentError(f"label tree: a node has 1 to {<int>MAX_CHILDREN} children, numbered below 2^24.")
        for i in range(bounds[node], bounds[node + 1]):
            if not firsts[node] <= children[i] < firsts[node + 1]:
                raise ArgumentError("label tree: a text belongs to a child of another node.")
    scales, biases = np.zeros((2, firsts[nodes] - firsts[0] + 1), np.float32)
    cdef float[::1] scale_view = scales, bias_view = biases
    cdef int64_t[::1] counts = np.zeros(nodes + 1, np.int64)
    cdef uintptr_t[::1] kept = np.zeros(nodes + 1, np.uintp)
    cdef uint64_t[::1] weights
    cdef Job job = Job(
        dual_descent_kernels(kernels_for(scales)), matrix.rows, &texts[0], &children[0], &bounds[0], &firsts[0], nodes,
        0, passes, 0.5 / cost, bias, smallest, seed, &scale_view[0], &bias_view[0], <uint64_t**>&kept[0], &counts[0],
    )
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
