"""The likeliest classes of a softmax tree, by a best-first search that computes only the nodes that matter."""
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport read_real, write_real
from pydl._core.cpu._runtime.runtime cimport run_tasks
from pydl._core.cpu._tree.scoring cimport Nodes, Scorer, Scoring, children_log_probs, excluded_from, first_example
from pydl._core.cpu.memory cimport data, indices, length, new_indices, new_matrix
from pydl._core.topology cimport Topology

cnp.import_array()


cdef struct Candidate:
    double score
    int64_t key  # A class id among results, a node on the frontier.


cdef inline bint ranks_higher(Candidate a, Candidate b) noexcept nogil:
    return a.score > b.score or (a.score == b.score and a.key < b.key)


# A binary heap with the best candidate on top, or the worst.
cdef struct Heap:
    Candidate* items
    ptrdiff_t size
    bint best_on_top


cdef inline bint goes_above(const Heap* heap, Candidate a, Candidate b) noexcept nogil:
    return ranks_higher(a, b) if heap.best_on_top else ranks_higher(b, a)


cdef void push(Heap* heap, Candidate candidate) noexcept nogil:
    cdef ptrdiff_t hole = heap.size
    heap.size += 1
    while hole > 0 and goes_above(heap, candidate, heap.items[(hole - 1) // 2]):
        heap.items[hole] = heap.items[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap.items[hole] = candidate


cdef Candidate pop(Heap* heap) noexcept nogil:
    heap.size -= 1
    cdef Candidate top = heap.items[0], last = heap.items[heap.size]
    cdef ptrdiff_t hole = 0, child = 1
    while child < heap.size:
        if child + 1 < heap.size and goes_above(heap, heap.items[child + 1], heap.items[child]):
            child += 1
        if not goes_above(heap, heap.items[child], last):
            break
        heap.items[hole] = heap.items[child]
        hole, child = child, 2 * child + 1
    heap.items[hole] = last
    return top


cdef struct Search:
    const Scorer* scorer
    ptrdiff_t inner_count, k
    int64_t padding
    Candidate* candidates  # (tasks, k + inner_count)
    char* scores  # (examples, k)
    int64_t* classes  # (examples, k)


cdef inline bint is_next(Nodes* ascending, int64_t node) noexcept nogil:
    while ascending.start != ascending.end and ascending.start[0] < node:
        ascending.start += 1
    return ascending.start != ascending.end and ascending.start[0] == node


cdef void find_best(void* job, ptrdiff_t task, void* scratch) noexcept nogil:
    # A score only falls on the way down, so a node below the k-th best class so far cannot hold a better one.
    cdef Search* search = <Search*>job
    cdef const Scorer* scorer = search.scorer
    cdef Candidate* memory = search.candidates + task * (search.k + search.inner_count)
    cdef Heap results = Heap(memory, 0, False), frontier = Heap(memory + search.k, 0, True)
    cdef Candidate parent, child
    cdef Nodes excluded
    cdef ptrdiff_t example, i
    cdef int64_t node
    for example in range(first_example(scorer, task), first_example(scorer, task + 1)):
        frontier.size = 0
        push(&frontier, Candidate(0, 0))
        while frontier.size > 0:
            parent = pop(&frontier)
            if results.size == search.k and parent.score < results.items[0].score:
                break
            log_probs = children_log_probs(scorer, task, example, parent.key, scratch)
            excluded = excluded_from(scorer, example, scorer.first_children[parent.key])
            for i in range(scorer.fan_outs[parent.key]):
                node = scorer.first_children[parent.key] + i
                child = Candidate(parent.score + read_real(scorer.kernels, log_probs, i), node)
                if results.size == search.k and child.score < results.items[0].score or is_next(&excluded, node):
                    continue
                if scorer.fan_outs[node] > 0:
                    push(&frontier, child)
                    continue
                child.key = scorer.ids[node]
                if results.size == search.k and ranks_higher(child, results.items[0]):
                    pop(&results)
                if results.size < search.k:
                    push(&results, child)
        for i in range(search.k - 1, -1, -1):
            child = pop(&results) if i < results.size else Candidate(-INFINITY, search.padding)
            write_real(scorer.kernels, search.scores, example * search.k + i, child.score)
            search.classes[example * search.k + i] = child.key


def topk(Topology tree not None, x, weight, bias, ptrdiff_t k, excluded, int64_t padding):
    """The log-probabilities and ids, each (N, k), of the likeliest classes. 1 <= k <= classes.

    `excluded` is as Scoring takes it. A row with too few classes left ends in -inf and `padding`.
    """
    cdef Scoring scoring = Scoring(tree, x, weight, bias, excluded, k)
    cdef ptrdiff_t examples = len(x), inner_count = length(tree.ids, 0) - length(tree.leaves, 0)
    cdef ndarray candidates = new_indices(scoring.scorer.tasks * (k + inner_count) * 2)
    cdef ndarray scores = new_matrix(examples, k, x.dtype), classes = new_matrix(examples, k, candidates.descr)
    cdef Search search = Search(
        &scoring.scorer, inner_count, k, padding, <Candidate*>data(candidates), data(scores), indices(classes)
    )
    run_tasks(find_best, &search, scoring.scorer.tasks, scoring.cost)
    return scores, classes
