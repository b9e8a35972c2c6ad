"""From the logits of every node of a softmax tree to the log-probability of every class, and back."""
cimport numpy as cnp
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, read_real, write_real
from pydl._core.cpu._runtime.runtime cimport SpanTask, kernels_for, run_spans
from pydl._core.cpu.memory cimport contiguous, data, empty, indices, length, shape_of
from pydl._core.topology cimport Topology

cnp.import_array()


# In a row of `logits` or `per_node`, node i is at i - 1: the root has no entry.
cdef struct Distribution:
    const Kernels* kernels
    ptrdiff_t node_count, class_count
    int64_t* fan_outs
    int64_t* first_children
    int64_t* leaves
    char* logits
    char* per_node
    char* per_class


cdef void descend(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Distribution* d = <Distribution*>job
    cdef const Kernels* kernels = d.kernels
    cdef ptrdiff_t example, node, i, offset, itemsize = kernels.itemsize
    for example in range(start, stop):
        logits = d.logits + example * (d.node_count - 1) * itemsize
        log_probs = d.per_node + example * (d.node_count - 1) * itemsize
        for node in range(d.node_count):
            if d.fan_outs[node] == 0:
                continue
            offset = (d.first_children[node] - 1) * itemsize
            normaliser = kernels.normaliser(d.fan_outs[node], logits + offset)
            if node > 0:
                normaliser.log_sum -= read_real(kernels, log_probs, node - 1)
            kernels.log_probabilities(d.fan_outs[node], log_probs + offset, logits + offset, normaliser)
        out = d.per_class + example * d.class_count * itemsize
        for i in range(d.class_count):
            write_real(kernels, out, i, read_real(kernels, log_probs, d.leaves[i] - 1))


cdef void ascend(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    # With g(node) the sum of the gradients of the classes below it: d logit(child) = g(child) - p(child) g(parent).
    cdef Distribution* d = <Distribution*>job
    cdef const Kernels* kernels = d.kernels
    cdef ptrdiff_t example, node, i, first, offset, done, count, itemsize = kernels.itemsize
    cdef ptrdiff_t chunk = 4096
    cdef double total
    for example in range(start, stop):
        logits = d.logits + example * (d.node_count - 1) * itemsize
        grads = d.per_node + example * (d.node_count - 1) * itemsize
        for i in range(d.class_count):
            write_real(kernels, grads, d.leaves[i] - 1, read_real(kernels, d.per_class, example * d.class_count + i))
        for node in range(d.node_count - 1, -1, -1):
            if d.fan_outs[node] == 0:
                continue
            first, total = d.first_children[node] - 1, 0
            for i in range(first, first + d.fan_outs[node]):
                total += read_real(kernels, grads, i)
            normaliser, done = kernels.normaliser(d.fan_outs[node], logits + first * itemsize), 0
            while done < d.fan_outs[node]:  # In chunks that fit the scratch memory.
                offset, count = (first + done) * itemsize, min(chunk, d.fan_outs[node] - done)
                kernels.probabilities(count, scratch, logits + offset, normaliser, -total)
                kernels.add(count, grads + offset, grads + offset, 1, scratch, 1)
                done += count
            if node > 0:
                write_real(kernels, grads, node - 1, total)


cdef ndarray run_examples(SpanTask task, Topology tree, ndarray logits, ndarray per_class):
    logits = contiguous(logits)
    cdef ndarray per_node = empty(shape_of(logits), logits.dtype)
    cdef Distribution distribution = Distribution(
        kernels_for(logits), length(tree.ids, 0), length(tree.leaves, 0), indices(tree.fan_outs),
        indices(tree.first_children), indices(tree.leaves), data(logits), data(per_node), data(per_class),
    )
    run_spans(task, &distribution, length(logits, 0), 8.0 * cnp.PyArray_SIZE(logits))
    return per_node


def forward(Topology tree not None, ndarray logits not None):
    """(N, nodes - 1) to (N, classes)."""
    log_probs = empty((length(logits, 0), length(tree.leaves, 0)), logits.dtype)
    run_examples(descend, tree, logits, log_probs)
    return log_probs


def backward(Topology tree not None, ndarray logits not None, ndarray grads not None):
    return run_examples(ascend, tree, logits, contiguous(grads))
