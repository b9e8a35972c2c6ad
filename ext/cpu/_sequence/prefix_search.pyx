"""Beam search over CTC's labellings, in which all the alignments of a prefix count together (Hannun et al., 2014)."""
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, read_real
from pydl._core.cpu._runtime.runtime cimport kernels_for
from pydl._core.cpu._runtime.workspace cimport run_with_workspace
from pydl._core.cpu._sequence.steps cimport log_add
from pydl._core.cpu.memory cimport contiguous, data, empty, indices, length
from pydl._core.heap cimport Scored, is_better, pop, push, sink

import numpy

cnp.import_array()

cdef enum:
    NONE = -1


cdef struct Node:
    # A prefix, in a trie. It has one node however often it leaves the beam and comes back.
    int64_t label, size, parent, first_child, next_sibling
    bint is_in_beam
    double on_blank, on_label, total  # Log-probabilities of its alignments so far, by how they end.


cdef struct Entry:
    int64_t node
    double on_blank, on_label


cdef struct Job:
    const Kernels* kernels
    ptrdiff_t steps, batch, classes, beams
    char* log_probs
    int64_t blank
    int64_t* lengths
    int64_t* labels  # (batch, beams, steps).
    int64_t* sizes
    double* scores


cdef inline ptrdiff_t offer(Scored* heap, ptrdiff_t size, ptrdiff_t most, double score, int64_t id) noexcept nogil:
    """The heap's new size. What is impossible, or NaN, is not kept."""
    cdef Scored item = Scored(score, id)
    if not score > -INFINITY:
        return size
    if size < most:
        push(heap, size, item)
        return size + 1
    if is_better(item, heap[0]):
        sink(heap, size, 0, item)
    return size


cdef inline void sort_heap(Scored* heap, ptrdiff_t size) noexcept nogil:
    """The best first."""
    cdef ptrdiff_t rest
    for rest in range(size, 1, -1):
        heap[rest - 1] = pop(heap, rest)


cdef inline int64_t child_of(const Node* nodes, int64_t parent, int64_t label) noexcept nogil:
    cdef int64_t child = nodes[parent].first_child
    while child != NONE and nodes[child].label != label:
        child = nodes[child].next_sibling
    return child


cdef inline double before_label(const Node* node, int64_t label) noexcept nogil:
    """A label that comes twice needs a blank in between."""
    return node.on_blank if label == node.label else node.total


cdef void search(void* shared, ptrdiff_t n, void* workspace) noexcept nogil:
    cdef Job* job = <Job*>shared
    cdef ptrdiff_t t, i, j, found, tried, beams = job.beams, count = 1, node_count = 1
    cdef Scored* best = <Scored*>workspace  # An id is a place in the beam times `classes`, plus the label to add.
    cdef Scored* likeliest = best + beams
    cdef Entry* beam = <Entry*>(likeliest + beams + 1)
    cdef Entry* following = beam + beams
    cdef Node* nodes = <Node*>(following + beams)
    cdef Node* node
    cdef int64_t label, child, parent
    cdef double score
    nodes[0], beam[0].node = Node(NONE, 0, NONE, NONE, NONE, True, 0, -INFINITY, 0), 0
    for t in range(job.lengths[n]):
        frame = job.log_probs + (t * job.batch + n) * job.classes * job.kernels.itemsize
        # No other label can extend a prefix into the beam: of these, only its own last label may do worse.
        tried = found = 0
        for label in range(job.classes):
            if label != job.blank:
                tried = offer(likeliest, tried, beams + 1, read_real(job.kernels, frame, label), label)
        sort_heap(likeliest, tried)

        for i in range(count):  # Each prefix may stay as it is, or have just come from its parent.
            node, score = nodes + beam[i].node, -INFINITY
            if node.parent != NONE:
                score = node.on_label
                if nodes[node.parent].is_in_beam:
                    score = log_add(score, before_label(nodes + node.parent, node.label))
                score += read_real(job.kernels, frame, node.label)
            beam[i].on_blank, beam[i].on_label = node.total + read_real(job.kernels, frame, job.blank), score
            found = offer(best, found, beams, log_add(beam[i].on_blank, score), i * job.classes + job.blank)
        for i in range(count):
            node = nodes + beam[i].node
            for j in range(tried):
                if found == beams and node.total + likeliest[j].score < best[0].score:
                    break
                label = likeliest[j].id
                child = child_of(nodes, beam[i].node, label)
                if child == NONE or not nodes[child].is_in_beam:
                    score = before_label(node, label) + likeliest[j].score
                    found = offer(best, found, beams, score, i * job.classes + label)

        sort_heap(best, found)
        for i in range(count):
            nodes[beam[i].node].is_in_beam = False
        for j in range(found):
            following[j], label = beam[best[j].id // job.classes], best[j].id % job.classes
            if label != job.blank:
                parent = following[j].node
                child = child_of(nodes, parent, label)
                if child == NONE:
                    child, node_count, node = node_count, node_count + 1, nodes + parent
                    nodes[child] = Node(label, node.size + 1, parent, NONE, node.first_child, False, 0, 0, 0)
                    node.first_child = child
                following[j] = Entry(child, -INFINITY, best[j].score)
            node = nodes + following[j].node
            node.is_in_beam, node.total = True, best[j].score
            node.on_blank, node.on_label = following[j].on_blank, following[j].on_label
        beam, following, count = following, beam, found

    for i in range(beams):
        job.sizes[n * beams + i] = NONE
    for i in range(count):
        node = nodes + beam[i].node
        job.sizes[n * beams + i], job.scores[n * beams + i] = node.size, node.total
        while node.size:
            job.labels[(n * beams + i) * job.steps + node.size - 1] = node.label
            node = nodes + node.parent


def best_prefixes(ndarray log_probs not None, ndarray lengths not None, int64_t blank, ptrdiff_t beams):
    """For each sequence of `log_probs` (steps, batch, classes), up to `beams` (labels, log-probability), best first."""
    cdef Job job
    log_probs = contiguous(log_probs)
    job.kernels, job.log_probs, job.lengths = kernels_for(log_probs), data(log_probs), indices(lengths)
    job.steps, job.batch, job.classes = length(log_probs, 0), length(log_probs, 1), length(log_probs, 2)
    cdef ndarray labels = empty((job.batch, beams, job.steps), lengths.descr)
    cdef ndarray sizes = empty((job.batch, beams), lengths.descr)
    cdef ndarray scores = empty((job.batch, beams), numpy.dtype(float))
    job.blank, job.beams = blank, beams
    job.labels, job.sizes, job.scores = indices(labels), indices(sizes), <double*>data(scores)
    cdef double size = (beams + 1.0) * (2 * sizeof(Scored) + 2 * sizeof(Entry) + (job.steps + 1.0) * sizeof(Node))
    run_with_workspace(search, &job, job.batch, job.batch * job.steps * (4.0 * job.classes + 300.0 * beams), size)
    return [
        [(labels[n, i, :used].tolist(), float(scores[n, i])) for i, used in enumerate(row) if used != NONE]
        for n, row in enumerate(sizes.tolist())
    ]
