"""The likeliest classes of a softmax tree, by a best-first search that computes only the nodes that matter."""
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport read_real, write_real
from pydl._core.cpu._runtime.runtime cimport run_tasks
from pydl._core.cpu._tree.scoring cimport Nodes, Scorer, Scoring, children_log_probs, excluded_from, first_example
from pydl._core.cpu.memory cimport data, indices, length, new_indices, new_matrix
from pydl._core.heap cimport Scored, is_better, pop, push, sink
from pydl._core.topology cimport Topology

cnp.import_array()


cdef extern from * nogil:
    bint likely(bint condition)  # A macro in every module that Cython writes.


cdef struct Search:
    const Scorer* scorer
    ptrdiff_t inner_count, k
    int64_t padding
    Scored* candidates  # (tasks, k + inner_count)
    char* scores  # (examples, k)
    int64_t* classes  # (examples, k)


cdef inline bint is_next(Nodes* ascending, int64_t node) noexcept nogil:
    while ascending.start != ascending.end and ascending.start[0] < node:
        ascending.start += 1
    return ascending.start != ascending.end and ascending.start[0] == node


cdef inline Scored negated(Scored item) noexcept nogil:
    return Scored(-item.score, -item.id)


cdef void find_best(void* job, ptrdiff_t task, void* scratch) noexcept nogil:
    # A score only falls on the way down, so a node below the k-th best class so far cannot hold a better one.
    cdef Search* search = <Search*>job
    cdef const Scorer* scorer = search.scorer
    cdef Scored* results = search.candidates + task * (search.k + search.inner_count)
    cdef Scored* frontier = results + search.k  # Its scores and nodes are negated, which puts the best on top.
    cdef Scored parent, child
    cdef Nodes excluded
    cdef ptrdiff_t example, i, found, waiting
    cdef int64_t node, first
    cdef double least  # What a node must score to matter.
    for example in range(first_example(scorer, task), first_example(scorer, task + 1)):
        frontier[0], waiting, found, least = Scored(-0.0, 0), 1, 0, -INFINITY
        while waiting > 0:
            parent = negated(pop(frontier, waiting))
            waiting -= 1
            if parent.score < least:
                break
            log_probs = children_log_probs(scorer, task, example, parent.id, scratch)
            first = scorer.first_children[parent.id]
            excluded = excluded_from(scorer, example, first)
            for i in range(scorer.fan_outs[parent.id]):
                node = first + i
                child = Scored(parent.score + read_real(scorer.kernels, log_probs, i), node)
                if likely(child.score < least) or is_next(&excluded, node):
                    continue
                if scorer.fan_outs[node] > 0:
                    push(frontier, waiting, negated(child))
                    waiting += 1
                    continue
                child.id = scorer.ids[node]
                if found < search.k:
                    push(results, found, child)
                    found += 1
                elif is_better(child, results[0]):
                    sink(results, found, 0, child)
                least = results[0].score if found == search.k else -INFINITY
        for i in range(search.k - 1, -1, -1):
            child = pop(results, i + 1) if i < found else Scored(-INFINITY, search.padding)
            write_real(scorer.kernels, search.scores, example * search.k + i, child.score)
            search.classes[example * search.k + i] = child.id


def topk(Topology tree not None, x, weight, bias, ptrdiff_t k, excluded, int64_t padding):
    """The log-probabilities and ids, each (N, k), of the likeliest classes. 1 <= k <= classes.

    `excluded` is as Scoring takes it. A row with too few classes left ends in -inf and `padding`.
    """
    cdef Scoring scoring = Scoring(tree, x, weight, bias, excluded, k)
    cdef ptrdiff_t examples = len(x), inner_count = length(tree.ids, 0) - length(tree.leaves, 0)
    cdef ndarray candidates = new_indices(scoring.scorer.tasks * (k + inner_count) * 2)
    cdef ndarray scores = new_matrix(examples, k, x.dtype), classes = new_matrix(examples, k, candidates.descr)
    cdef Search search = Search(
        &scoring.scorer, inner_count, k, padding, <Scored*>data(candidates), data(scores), indices(classes)
    )
    run_tasks(find_best, &search, scoring.scorer.tasks, scoring.cost)
    return scores, classes
