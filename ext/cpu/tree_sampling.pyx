"""Drawing a class of a softmax tree with weight p^(1 / T), by adaptive rejection sampling.

The n classes under a node of probability p weigh at most p^(1 / T) together if T <= 1, and n^(1 - 1 / T) times that
otherwise. A draw goes down from the root, and picks children in proportion to such bounds. Opening a node gives it a
tighter bound, the sum of its children's; the draw goes on with the ratio of the two, or else starts again. So the
result is exact, and a draw starts again only after it has opened a node. At T = 1 it is one walk down one path.

A bound is kept as its log, in units of 1 / min(T, 1), which no temperature overflows.
"""
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, log
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, Normaliser, read_real
from pydl._core.cpu._runtime.runtime cimport kernels_for, run_tasks
from pydl._core.cpu._tree.scoring cimport Nodes, Scorer, Scoring, children_log_probs, excluded_from, first_example
from pydl._core.cpu.memory cimport contiguous, data, indices, length, new_indices, new_vector
from pydl._core.heap cimport Scored, is_better
from pydl._core.text.key_table cimport mix
from pydl._core.topology cimport Topology

import numpy

cnp.import_array()

cdef cnp.dtype FLOAT = numpy.dtype(numpy.float32)
cdef double LEAST_TEMPERATURE = 1e-300  # A denormal one would be read as 0.
cdef double LEAST_TOTAL = 1e-15  # Siblings' weights are scaled afresh before those that underflowed could matter.


# A node whose children have been scored. They are the entries [start, end).
cdef struct Opened:
    int64_t first_child, start, end
    Opened* parent
    int64_t entry  # Its own, among its parent's children.
    double scale, total  # The bound that a weight of 1 stands for, and the sum of the children's weights.


cdef struct Entry:
    double score, bound  # The score is log p.
    Opened* opened


cdef struct Job:
    const Scorer* scorer
    const Kernels* floats
    const int64_t* parents
    const double* log_sizes
    ptrdiff_t node_count, inner_count, depth
    double temperature, top_p
    const double* uniforms  # (examples, depth)
    Opened* opened  # (tasks, inner_count)
    Entry* entries  # (tasks, node_count)
    float* weights  # (tasks, node_count): each entry's bound, as a multiple of its siblings' scale
    int64_t* paths  # (tasks, depth)
    double* scores  # (examples,)
    int64_t* classes  # (examples,)


# What is known of the tree for one example.
cdef struct Draw:
    const Job* job
    ptrdiff_t task, example, opened_count
    void* scratch
    Opened* opened
    Entry* entries
    float* weights
    double unit
    uint64_t state
    bint has_nan


cdef inline double next_uniform(Draw* draw) noexcept nogil:
    """SplitMix64."""
    draw.state += 0x9E3779B97F4A7C15ULL
    return (mix(draw.state) >> 11) / 9007199254740992.0


cdef inline int64_t node_at(const Opened* opened, ptrdiff_t entry) noexcept nogil:
    return opened.first_child + entry - opened.start


cdef inline bint is_leaf(const Draw* draw, const Opened* opened, ptrdiff_t entry) noexcept nogil:
    return draw.job.scorer.fan_outs[node_at(opened, entry)] == 0


cdef inline Scored leaf_at(const Draw* draw, const Opened* opened, ptrdiff_t entry) noexcept nogil:
    return Scored(draw.entries[entry].score, draw.job.scorer.ids[node_at(opened, entry)])


cdef inline double ratio(const Draw* draw, double bound, double other) noexcept nogil:
    return 0 if bound == -INFINITY else exp((bound - other) / draw.unit)


cdef inline double bound_of(const Draw* draw, const Opened* opened) noexcept nogil:
    return opened.scale + draw.unit * log(opened.total)


cdef void weigh_children(const Draw* draw, Opened* opened) noexcept nogil:
    cdef ptrdiff_t i, count = opened.end - opened.start
    cdef float* weights = draw.weights + opened.start
    cdef const Entry* entries = draw.entries + opened.start
    cdef double scale = -INFINITY, per_unit = 1 / draw.unit
    for i in range(count):
        scale = entries[i].bound if entries[i].bound > scale else scale
    opened.scale, opened.total = scale, 0
    if scale > -INFINITY:
        for i in range(count):
            weights[i] = max((entries[i].bound - scale) * per_unit, -1000)
        draw.job.floats.probabilities(count, weights, weights, Normaliser(0, 0), 1)
        opened.total = draw.job.floats.sum(count, weights)


cdef Opened* open_node(Draw* draw, Opened* parent, ptrdiff_t entry) noexcept nogil:
    """Score the children of one of `parent`'s entries, or of the root if that is NULL."""
    cdef const Scorer* scorer = draw.job.scorer
    cdef int64_t node = node_at(parent, entry) if parent else 0
    cdef int64_t first = scorer.first_children[node], count = scorer.fan_outs[node]
    cdef ptrdiff_t i, start = draw.opened[draw.opened_count - 1].end if parent else 0
    cdef Opened* opened = draw.opened + draw.opened_count
    opened[0] = Opened(first, start, start + count, parent, entry, 0, 0)
    draw.opened_count += 1
    cdef double score, above = 0, power = 1 / draw.job.temperature
    if parent:
        above, draw.entries[entry].opened = draw.entries[entry].score, opened
    cdef Entry* children = draw.entries + start
    cdef const char* log_probs = children_log_probs(scorer, draw.task, draw.example, node, draw.scratch)
    for i in range(count):
        score = above + read_real(scorer.kernels, log_probs, i)
        children[i] = Entry(score, score, NULL)
    if power < 1:
        for i in range(count):
            children[i].bound = power * children[i].score + (1 - power) * draw.job.log_sizes[first + i]
    draw.has_nan |= children[0].score != children[0].score  # One NaN among siblings' logits makes them all NaN.
    cdef Nodes excluded = excluded_from(scorer, draw.example, first)
    while excluded.start != excluded.end and excluded.start[0] < first + count:
        children[excluded.start[0] - first].bound = -INFINITY
        excluded.start += 1
    weigh_children(draw, opened)
    return opened


cdef void tighten_parent(const Draw* draw, const Opened* opened) noexcept nogil:
    cdef Opened* parent = opened.parent
    cdef double bound = min(bound_of(draw, opened), draw.entries[opened.entry].bound)
    if bound == draw.entries[opened.entry].bound:
        return
    draw.entries[opened.entry].bound, draw.weights[opened.entry] = bound, ratio(draw, bound, parent.scale)
    parent.total = draw.job.floats.sum(parent.end - parent.start, draw.weights + parent.start)
    if parent.total < LEAST_TOTAL:
        weigh_children(draw, parent)


cdef ptrdiff_t pick_child(Draw* draw, const Opened* opened, double uniform) noexcept nogil:
    cdef ptrdiff_t entry
    cdef double remaining
    while True:
        remaining = uniform * opened.total
        for entry in range(opened.start, opened.end):
            remaining -= draw.weights[entry]
            if remaining < 0:
                return entry
        uniform = next_uniform(draw)  # Rounding left something over.


cdef Scored draw_leaf(Draw* draw, const double* uniforms) noexcept nogil:
    """The first descent picks by `uniforms`, as every device does at T = 1. The score is -inf if no class is left."""
    cdef Opened* opened
    cdef ptrdiff_t entry, level
    while draw.opened.total > 0 and not draw.has_nan:
        opened = draw.opened
        for level in range(draw.job.depth):
            entry = pick_child(draw, opened, uniforms[level] if uniforms else next_uniform(draw))
            if is_leaf(draw, opened, entry):
                return leaf_at(draw, opened, entry)
            if draw.entries[entry].opened:
                opened = draw.entries[entry].opened
                continue
            opened = open_node(draw, opened, entry)
            if not next_uniform(draw) < ratio(draw, bound_of(draw, opened), draw.entries[entry].bound):
                break
        uniforms = NULL
        while opened.parent:
            tighten_parent(draw, opened)
            opened = opened.parent
    return Scored(-INFINITY, 0)


cdef void tighten_all(const Draw* draw) noexcept nogil:
    cdef ptrdiff_t number
    for number in range(draw.opened_count - 1, 0, -1):
        tighten_parent(draw, draw.opened + number)


cdef inline bint is_closed(const Draw* draw, const Opened* opened, ptrdiff_t entry) noexcept nogil:
    return not is_leaf(draw, opened, entry) and not draw.entries[entry].opened and draw.entries[entry].bound > -INFINITY


cdef double best_closed_score(const Draw* draw) noexcept nogil:
    """Every class that scores higher has been seen."""
    cdef ptrdiff_t number, entry
    cdef double best = -INFINITY
    for number in range(draw.opened_count):
        for entry in range(draw.opened[number].start, draw.opened[number].end):
            if draw.entries[entry].score > best and is_closed(draw, draw.opened + number, entry):
                best = draw.entries[entry].score
    return best


cdef void open_down_to(Draw* draw, double least_score) noexcept nogil:
    cdef ptrdiff_t entry, number = 0
    cdef Opened* opened
    while number < draw.opened_count:
        opened, number = draw.opened + number, number + 1
        for entry in range(opened.start, opened.end):
            if draw.entries[entry].score >= least_score and is_closed(draw, opened, entry):
                open_node(draw, opened, entry)


cdef void open_paths_of_excluded(Draw* draw) noexcept nogil:
    """Then no closed node has an excluded class below it, and so its weight has a lower bound."""
    cdef int64_t* path = draw.job.paths + draw.task * draw.job.depth
    cdef Nodes excluded = excluded_from(draw.job.scorer, draw.example, 1)
    cdef ptrdiff_t level, steps, entry
    cdef Opened* opened
    cdef int64_t node
    while excluded.start != excluded.end:
        node, steps, opened = draw.job.parents[excluded.start[0]], 0, draw.opened
        while node > 0:
            path[steps], steps, node = node, steps + 1, draw.job.parents[node]
        for level in range(steps - 1, -1, -1):
            entry = opened.start + path[level] - opened.first_child
            opened = draw.entries[entry].opened if draw.entries[entry].opened else open_node(draw, opened, entry)
        excluded.start += 1


# Weights around one leaf, as shares of the root's bound.
cdef struct Tally:
    double above_least, above_most  # Of the classes that rank higher. The least counts only those above `best_closed`.
    double rest_least, all_most


cdef Tally tally_around(const Draw* draw, Scored leaf, double best_closed) noexcept nogil:
    cdef Tally tally = Tally(0, 0, 0, 0)
    cdef double weight, scale, closed, log_size, root_bound = bound_of(draw, draw.opened)
    cdef const Opened* opened
    cdef ptrdiff_t number, entry
    for number in range(draw.opened_count):
        opened, closed, log_size = draw.opened + number, 0, 0
        scale = ratio(draw, opened.scale, root_bound)
        for entry in range(opened.start, opened.end):
            if draw.entries[entry].opened or draw.entries[entry].bound == -INFINITY:
                continue
            weight, score = scale * draw.weights[entry], draw.entries[entry].score
            tally.all_most += weight
            if not is_leaf(draw, opened, entry):
                if score >= leaf.score:
                    tally.above_most += weight
                else:
                    closed, log_size = closed + weight, max(log_size, draw.job.log_sizes[node_at(opened, entry)])
            elif is_better(leaf_at(draw, opened, entry), leaf):
                tally.above_most += weight
                tally.above_least += weight if score > best_closed else 0
            else:
                tally.rest_least += weight
        if log_size > 0:  # A bound is at most n^|1 - 1 / T| times too high.
            closed *= exp(-fabs(1 - 1 / draw.job.temperature) * log_size)
        tally.rest_least += closed
    return tally


cdef bint is_in_nucleus(Draw* draw, Scored leaf) noexcept nogil:
    """Whether the classes that rank higher weigh less than top_p. If not, the whole nucleus has been opened.

    Nodes are opened, the likeliest first, until the bounds decide.
    """
    cdef Tally tally
    cdef double best_closed, top_p = draw.job.top_p
    while not draw.has_nan:
        tighten_all(draw)
        best_closed = best_closed_score(draw)
        tally = tally_around(draw, leaf, best_closed)
        if tally.above_most == 0 or tally.above_most < top_p * (tally.above_most + tally.rest_least):
            return True
        if best_closed == -INFINITY or 0 < tally.above_least >= top_p * tally.all_most:
            return False
        open_down_to(draw, best_closed - max(draw.job.temperature, 1))
    return True


cdef Scored draw_above(Draw* draw, Scored limit) noexcept nogil:
    """One of the leaves seen so far that rank higher than `limit`, in one pass: each may replace the one in hand."""
    cdef double weight, scale, total = 0, root_bound = bound_of(draw, draw.opened)
    cdef Scored chosen = Scored(NAN, 0)
    cdef const Opened* opened
    cdef ptrdiff_t number, entry
    for number in range(draw.opened_count):
        opened = draw.opened + number
        scale = ratio(draw, opened.scale, root_bound)
        for entry in range(opened.start, opened.end):
            if draw.entries[entry].bound == -INFINITY or not is_leaf(draw, opened, entry):
                continue
            weight = scale * draw.weights[entry]
            if weight > 0 and is_better(leaf_at(draw, opened, entry), limit):
                total += weight
                if next_uniform(draw) < weight / total:
                    chosen = leaf_at(draw, opened, entry)
    return chosen


cdef void draw_examples(void* shared, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>shared
    cdef ptrdiff_t example
    cdef Draw draw
    cdef Scored leaf
    for example in range(first_example(job.scorer, task), first_example(job.scorer, task + 1)):
        draw = Draw(
            job, task, example, 0, scratch, job.opened + task * job.inner_count, job.entries + task * job.node_count,
            job.weights + task * job.node_count, min(job.temperature, 1), 0, False,
        )
        memcpy(&draw.state, job.uniforms + example * job.depth, sizeof(uint64_t))
        open_node(&draw, NULL, 0)
        leaf = draw_leaf(&draw, job.uniforms + example * job.depth)
        if job.top_p < 1 and leaf.score > -INFINITY:
            open_paths_of_excluded(&draw)
            while not is_in_nucleus(&draw, leaf):
                leaf = draw_above(&draw, leaf)
        job.scores[example], job.classes[example] = NAN if draw.has_nan else leaf.score, leaf.id


def sample(
    Topology tree not None, x, weight, bias, ndarray uniforms not None, double temperature, double top_p, excluded
):
    """The float64 log-probability and the id, each (N,), of a class for each row of float64 `uniforms` (N, depth).

    The temperature is positive, and `excluded` is as Scoring takes it. The first result is NaN where a logit is, and
    -inf where no class is left. A device may return None for options that it has no kernel for.
    """
    cdef Scoring scoring = Scoring(tree, x, weight, bias, excluded, 1)
    uniforms = contiguous(uniforms)
    cdef ptrdiff_t tasks = scoring.scorer.tasks, nodes = length(tree.ids, 0), inner = nodes - length(tree.leaves, 0)
    cdef ndarray opened = new_indices(tasks * inner * sizeof(Opened) // sizeof(int64_t))
    cdef ndarray entries = new_indices(tasks * nodes * sizeof(Entry) // sizeof(int64_t))
    cdef ndarray weights = new_vector(tasks * nodes, FLOAT), paths = new_indices(tasks * tree.depth)
    cdef ndarray scores = new_vector(len(x), uniforms.descr), classes = new_indices(len(x))
    cdef Job job = Job(
        &scoring.scorer, kernels_for(weights), indices(tree.parents), <double*>data(tree.log_sizes), nodes, inner,
        tree.depth, max(temperature, LEAST_TEMPERATURE), top_p, <double*>data(uniforms), <Opened*>data(opened),
        <Entry*>data(entries), <float*>data(weights), indices(paths), <double*>data(scores), indices(classes),
    )
    run_tasks(draw_examples, &job, tasks, scoring.cost)
    return scores, classes
