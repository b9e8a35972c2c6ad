"""Top-k and sampling in a softmax tree, computing only the nodes that matter.

Every example starts at the root, so that is one GEMM. Below it each example goes its own way.
"""
cimport numpy as cnp
from libc.math cimport exp
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu.grids cimport multiply
from pydl._core.cpu.memory cimport aligned, contiguous, data, empty, indices, length, new_indices
from pydl._core.cpu.native cimport Kernels, Product, Task, read_real, write_real
from pydl._core.cpu.products cimport multiply_here, product_of
from pydl._core.cpu.runtime cimport kernels_for, run_tasks, threads_for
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
    const Kernels* kernels
    Product root  # x @ weight.T + bias for the root's children; other nodes move b and bias along.
    int64_t* fan_outs
    int64_t* first_children
    int64_t* ids
    ptrdiff_t tasks, max_fan_out, inner_count, k, depth
    char* logits  # (tasks, max_fan_out)
    Candidate* candidates  # (tasks, k + inner_count)
    double* uniforms  # (examples, depth)
    char* scores  # (examples, k)
    int64_t* classes  # (examples, k)


cdef char* children_log_probs(
    const Search* search, ptrdiff_t task, ptrdiff_t example, int64_t node, void* scratch
) noexcept nogil:
    """log p(child | node) for the node's children, valid until this task's next call."""
    cdef const Kernels* kernels = search.kernels
    cdef ptrdiff_t itemsize = kernels.itemsize, first_row = search.first_children[node] - 1
    cdef char* out = search.logits + task * search.max_fan_out * itemsize
    cdef char* logits = search.root.c + example * search.root.c_row * itemsize
    cdef Product product = search.root
    if node > 0:
        product.m, product.n, product.c, logits = 1, search.fan_outs[node], out, out
        product.a += example * product.a_row * itemsize
        product.b += first_row * product.b_column * itemsize
        if product.bias != NULL:
            product.bias += first_row * itemsize
        multiply_here(kernels, &product, scratch)
    kernels.log_probabilities(product.n, out, logits, kernels.normaliser(product.n, logits))
    return out


cdef void find_best(void* job, ptrdiff_t task, void* scratch) noexcept nogil:
    # A score only falls on the way down, so a node below the k-th best class so far cannot hold a better one.
    cdef Search* search = <Search*>job
    cdef Candidate* memory = search.candidates + task * (search.k + search.inner_count)
    cdef Heap results = Heap(memory, 0, False), frontier = Heap(memory + search.k, 0, True)
    cdef Candidate parent, child
    cdef ptrdiff_t example, i
    cdef int64_t node
    for example in range(task * search.root.m // search.tasks, (task + 1) * search.root.m // search.tasks):
        frontier.size = 0
        push(&frontier, Candidate(0, 0))
        while frontier.size > 0:
            parent = pop(&frontier)
            if results.size == search.k and parent.score < results.items[0].score:
                break
            log_probs = children_log_probs(search, task, example, parent.key, scratch)
            for i in range(search.fan_outs[parent.key]):
                node = search.first_children[parent.key] + i
                child = Candidate(parent.score + read_real(search.kernels, log_probs, i), node)
                if results.size == search.k and child.score < results.items[0].score:
                    continue
                if search.fan_outs[node] > 0:
                    push(&frontier, child)
                    continue
                child.key = search.ids[node]
                if results.size == search.k and ranks_higher(child, results.items[0]):
                    pop(&results)
                if results.size < search.k:
                    push(&results, child)
        for i in range((example + 1) * search.k - 1, example * search.k - 1, -1):
            child = pop(&results)
            write_real(search.kernels, search.scores, i, child.score)
            search.classes[i] = child.key


cdef void draw(void* job, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef Search* search = <Search*>job
    cdef ptrdiff_t example, i, choice
    cdef int64_t node
    cdef double remaining, probability, score
    for example in range(task * search.root.m // search.tasks, (task + 1) * search.root.m // search.tasks):
        node, score, uniform = 0, 0, search.uniforms + example * search.depth
        while search.fan_outs[node] > 0:
            log_probs = children_log_probs(search, task, example, node, scratch)
            remaining, choice = uniform[0], 0
            for i in range(search.fan_outs[node]):
                probability = exp(read_real(search.kernels, log_probs, i))
                if probability > 0:  # If rounding leaves something over, it goes to the last possible child.
                    choice = i
                remaining -= probability
                if remaining < 0:
                    break
            score += read_real(search.kernels, log_probs, choice)
            node, uniform = search.first_children[node] + choice, uniform + 1
        write_real(search.kernels, search.scores, example, score)
        search.classes[example] = search.ids[node]


cdef tuple run_search(Task task, Topology tree, ndarray x, ndarray weight, ndarray bias, ptrdiff_t k, ndarray uniforms):
    x, weight, bias = contiguous(x), aligned(weight), None if bias is None else contiguous(bias)
    cdef ptrdiff_t examples = length(x, 0), root_fan_out = indices(tree.fan_outs)[0]
    cdef ndarray root_logits = empty((examples, root_fan_out), x.dtype)
    cdef Search search
    search.kernels = kernels_for(x)
    search.root = product_of(x, weight[:root_fan_out].T, root_logits)
    search.root.bias = data(bias)
    multiply(search.kernels, &search.root)

    cdef double cost = examples * (10.0 * root_fan_out + 10.0 * k * tree.depth * length(x, 1))
    search.tasks, search.k = min(threads_for(cost), examples), k
    search.max_fan_out, search.depth = tree.max_fan_out, tree.depth
    search.inner_count = length(tree.ids, 0) - length(tree.leaves, 0)
    search.fan_outs, search.first_children = indices(tree.fan_outs), indices(tree.first_children)
    cdef ndarray logits = empty((search.tasks, search.max_fan_out), x.dtype)
    cdef ndarray candidates = new_indices(search.tasks * (k + search.inner_count) * 2)
    cdef ndarray scores = empty((examples, k), x.dtype), classes = new_indices(examples * k).reshape(examples, k)
    search.ids, search.logits, search.candidates = indices(tree.ids), data(logits), <Candidate*>data(candidates)
    search.uniforms, search.scores, search.classes = <double*>data(uniforms), data(scores), indices(classes)
    run_tasks(task, &search, search.tasks, cost)
    return scores, classes


def topk(Topology tree not None, ndarray x not None, ndarray weight not None, ndarray bias, ptrdiff_t k):
    """The log-probabilities and ids, each (N, k), of the likeliest classes. 1 <= k <= classes."""
    return run_search(find_best, tree, x, weight, bias, k, None)


def sample(
    Topology tree not None, ndarray x not None, ndarray weight not None, ndarray bias, ndarray uniforms not None
):
    """The log-probability and id, each (N, 1), of one class for each row of float64 `uniforms` (N, depth)."""
    return run_search(draw, tree, x, weight, bias, 1, contiguous(uniforms))
