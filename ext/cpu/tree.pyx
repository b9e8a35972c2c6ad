"""The softmax tree's training path: the log-probability of each example's target, and its gradients.

A step is one choice of a child on one target's path. A visit is one example at one node, and the steps of all that
example's targets there share its softmax. Visits are sorted by node, so the examples at a node are consecutive rows of
one matrix and share a GEMM with that node's block of weights.
"""
cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._gemm.serial cimport column_sums_of
from pydl._core.cpu._int8.matrix cimport Int8Kernels, Int8Product, Matrix
from pydl._core.cpu._runtime.native cimport Kernels, Normaliser, Product, read_real, write_real
from pydl._core.cpu._runtime.runtime cimport SpanTask, product_kernels_for, run_spans
from pydl._core.cpu.gemm cimport Products, multiply_all
from pydl._core.cpu.memory cimport aligned, contiguous, data, empty, indices, length, new_indices, stride
from pydl._core.topology cimport Topology

import numpy

from pydl._core.cpu import bags, tree_embedding
from pydl._core.cpu.rows import gather, scatter

cnp.import_array()


# One node's visits. `first_slot` is where its children's rows begin in the row-sparse gradients.
cdef struct Group:
    int64_t first_visit, visits, first_row, fan_out, first_logit, first_slot


cdef struct Visit:
    int64_t first_step, end_step, first_logit, fan_out


cdef struct Step:
    int64_t target, choice


cdef struct Choices:
    const Kernels* kernels
    Visit* visits
    Step* steps
    Normaliser* normalisers
    char* logits
    char* grads  # One for each target.
    char* logit_grads


cdef void normalise_visits(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Choices* choices = <Choices*>job
    cdef const Kernels* kernels = choices.kernels
    cdef ptrdiff_t i
    for i in range(start, stop):
        visit = choices.visits[i]
        choices.normalisers[i] = kernels.normaliser(
            visit.fan_out, choices.logits + visit.first_logit * kernels.itemsize
        )


cdef void differentiate_visits(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    # d log p(choice) / d logits = onehot(choice) - softmax(logits)
    cdef Choices* choices = <Choices*>job
    cdef const Kernels* kernels = choices.kernels
    cdef ptrdiff_t i, offset
    cdef double total
    cdef Step step
    for i in range(start, stop):
        visit, total = choices.visits[i], 0
        for step in choices.steps[visit.first_step:visit.end_step]:
            total += read_real(kernels, choices.grads, step.target)
        offset = visit.first_logit * kernels.itemsize
        out = choices.logit_grads + offset
        kernels.probabilities(visit.fan_out, out, choices.logits + offset, choices.normalisers[i], -total)
        for step in choices.steps[visit.first_step:visit.end_step]:
            total = read_real(kernels, out, step.choice) + read_real(kernels, choices.grads, step.target)
            write_real(kernels, out, step.choice, total)


cdef struct Int8Visits:
    const Int8Kernels* kernels
    Int8Product whole  # Of all the visits, and with all the logits as its result.
    Group* groups
    ptrdiff_t group_count


cdef void multiply_int8_visits(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Int8Visits* job = <Int8Visits*>argument
    cdef Int8Product part = job.whole
    cdef ptrdiff_t first, pitch = job.kernels.rounded_bytes(part.weights.columns)
    cdef Group group
    for group in job.groups[:job.group_count]:
        first = max(start, group.first_visit)
        part.count = min(stop, group.first_visit + group.visits) - first
        if part.count > 0:
            part.first, part.stop, part.out_row = group.first_row, group.first_row + group.fan_out, group.fan_out
            part.rounded = job.whole.rounded + first * pitch
            part.out = job.whole.out + group.first_logit + (first - group.first_visit) * group.fan_out
            job.kernels.multiply(&part)


def nodes_of(Topology tree not None, str op, str noun, ids, ignored, only_classes):
    return tree.nodes_of(op, noun, ids, ignored, only_classes)


@cython.final
cdef class Paths:
    """The paths to `nodes` (examples, targets of each). `forward` keeps here what `backward` needs."""

    cdef readonly ndarray rows  # The rows of the weights that the paths touch, ascending.
    cdef ndarray examples  # Of each visit.
    cdef ndarray step_memory, visit_memory, group_memory
    cdef Step* steps
    cdef Visit* visits
    cdef Group* groups
    cdef ptrdiff_t example_count, target_count, visit_count, group_count, logit_count
    cdef ndarray inputs, weight, logits, normalisers

    def __init__(self, Topology tree not None, ndarray nodes not None):
        cdef ndarray chosen_rows, parents, order, starts, targets
        chosen_rows, bounds = tree_embedding.paths(tree, nodes.reshape(-1))
        parents, order, starts = bags.group(tree.parents[1:][chosen_rows])
        targets = bags.owners(bounds, order)
        cdef ptrdiff_t i, number, step_count = length(order, 0)
        self.example_count, self.target_count = length(nodes, 0), cnp.PyArray_SIZE(nodes)
        self.group_count, self.examples = length(parents, 0), new_indices(step_count)
        self.step_memory = new_indices(step_count * sizeof(Step) // sizeof(int64_t))
        self.visit_memory = new_indices(step_count * sizeof(Visit) // sizeof(int64_t))
        self.group_memory = new_indices(self.group_count * sizeof(Group) // sizeof(int64_t))
        self.steps, self.visits = <Step*>data(self.step_memory), <Visit*>data(self.visit_memory)
        self.groups = <Group*>data(self.group_memory)
        cdef Group* group
        cdef int64_t parent, example, slots = 0
        for number in range(self.group_count):
            group, parent = &self.groups[number], indices(parents)[number]
            group[0] = Group(
                self.visit_count, 0, indices(tree.first_children)[parent] - 1, indices(tree.fan_outs)[parent],
                self.logit_count, slots,
            )
            slots += group.fan_out
            for i in range(indices(starts)[number], indices(starts)[number + 1]):
                self.steps[i] = Step(indices(targets)[i], indices(chosen_rows)[indices(order)[i]] - group.first_row)
                example = self.steps[i].target // length(nodes, 1)
                if group.visits == 0 or example != indices(self.examples)[self.visit_count - 1]:
                    self.visits[self.visit_count] = Visit(i, i, self.logit_count, group.fan_out)
                    indices(self.examples)[self.visit_count] = example
                    self.visit_count += 1
                    self.logit_count += group.fan_out
                    group.visits += 1
                self.visits[self.visit_count - 1].end_step += 1
        self.examples = self.examples[:self.visit_count]
        self.rows = new_indices(slots)
        for group in self.groups[:self.group_count]:
            for i in range(group.fan_out):
                indices(self.rows)[group.first_slot + i] = group.first_row + i

    cdef int run_visits(self, SpanTask task, ndarray grads, ndarray logit_grads) except -1:
        cdef Choices choices = Choices(
            product_kernels_for(self.logits), self.visits, self.steps, <Normaliser*>data(self.normalisers),
            data(self.logits), data(grads), data(logit_grads),
        )
        return run_spans(task, &choices, self.visit_count, 1.5 * self.logit_count + 100 * self.visit_count)

    cdef int compute_int8_logits(self, ndarray x, Matrix weight, ndarray bias) except -1:
        cdef ndarray rounded = weight.rounded(x).take(self.examples, 0)
        cdef Int8Product whole = Int8Product(
            &weight.weights, 0, 0, 0, data(rounded), <float*>data(bias), <float*>data(self.logits), 0
        )
        cdef Int8Visits job = Int8Visits(weight.kernels, whole, self.groups, self.group_count)
        return run_spans(multiply_int8_visits, &job, self.visit_count, self.logit_count * (length(x, 1) / 25.0))

    cdef int compute_logits(self, ndarray x, ndarray weight, ndarray bias) except -1:
        cdef const Kernels* kernels = product_kernels_for(x)
        cdef ptrdiff_t i, itemsize = kernels.itemsize, width = length(x, 1)
        self.inputs, self.weight = gather(x, self.examples), aligned(weight)
        cdef ptrdiff_t weight_row = stride(self.weight, 0), weight_column = stride(self.weight, 1)
        cdef Products products = Products(self.group_count)
        for i in range(self.group_count):
            group = self.groups[i]
            products.items[i] = Product(
                m=group.visits, n=group.fan_out, k=width,
                a=data(self.inputs) + group.first_visit * width * itemsize, a_row=width, a_column=1,
                b=data(self.weight) + group.first_row * weight_row * itemsize, b_row=weight_column, b_column=weight_row,
                c=data(self.logits) + group.first_logit * itemsize, c_row=group.fan_out,
                bias=NULL, accumulate=False,
            )
            if bias is not None:
                products.items[i].bias = data(bias) + group.first_row * itemsize
        multiply_all(kernels, products.items, products.count)
        return 0

    def forward(self, ndarray x not None, weight not None, ndarray bias):
        """log p(node | x) for each target, as a vector. `weight` may be an int8 Matrix, if there is no backward."""
        cdef const Kernels* kernels = product_kernels_for(x)
        cdef ptrdiff_t i
        self.logits = empty((self.logit_count,), x.dtype)
        self.normalisers = numpy.empty((self.visit_count, 2))
        bias = None if bias is None else contiguous(bias)
        if type(weight) is Matrix:
            self.compute_int8_logits(x, weight, bias)
        else:
            self.compute_logits(x, weight, bias)
        self.run_visits(normalise_visits, None, None)

        cdef ndarray totals = numpy.zeros(self.target_count)
        cdef Normaliser* normalisers = <Normaliser*>data(self.normalisers)
        cdef double logit
        cdef Step step
        for i in range(self.visit_count):
            visit = self.visits[i]
            for step in self.steps[visit.first_step:visit.end_step]:
                logit = read_real(kernels, data(self.logits), visit.first_logit + step.choice)
                (<double*>data(totals))[step.target] += logit - normalisers[i].peak - normalisers[i].log_sum
        cdef ndarray log_probs = empty((self.target_count,), x.dtype)
        for i in range(self.target_count):
            write_real(kernels, data(log_probs), i, (<double*>data(totals))[i])
        return log_probs

    def copy_weights(self):
        """After `forward`: keep the visited rows, so that `backward` no longer reads the caller's weights."""
        self.weight = gather(self.weight, self.rows)
        for i in range(self.group_count):
            self.groups[i].first_row = self.groups[i].first_slot

    def backward(self, ndarray grads not None, bint for_x, bint for_weight, bint for_bias):
        """The gradients of x, of weight[self.rows] and of bias[self.rows]; None where not asked for."""
        cdef const Kernels* kernels = product_kernels_for(self.logits)
        cdef ptrdiff_t i, itemsize = kernels.itemsize, width = length(self.inputs, 1)
        dtype, slots = self.logits.dtype, length(self.rows, 0)
        cdef ndarray logit_grads = empty((self.logit_count,), dtype)
        self.run_visits(differentiate_visits, contiguous(grads), logit_grads)

        cdef ndarray input_grads = empty((self.visit_count, width), dtype) if for_x else None
        cdef ndarray weight_grad = empty((slots, width), dtype) if for_weight else None
        cdef ndarray bias_grad = empty((slots,), dtype) if for_bias else None
        cdef ptrdiff_t weight_row = stride(self.weight, 0), weight_column = stride(self.weight, 1)
        cdef Products products = Products(self.group_count * (for_x + for_weight + for_bias))
        cdef Product* product = products.items
        for i in range(self.group_count):
            group = self.groups[i]
            deltas = data(logit_grads) + group.first_logit * itemsize  # (visits, fan_out)
            if for_x:
                product[0] = Product(
                    m=group.visits, n=width, k=group.fan_out, a=deltas, a_row=group.fan_out, a_column=1,
                    b=data(self.weight) + group.first_row * weight_row * itemsize,
                    b_row=weight_row, b_column=weight_column,
                    c=data(input_grads) + group.first_visit * width * itemsize, c_row=width,
                    bias=NULL, accumulate=False,
                )
                product += 1
            if for_weight:
                product[0] = Product(
                    m=group.fan_out, n=width, k=group.visits, a=deltas, a_row=1, a_column=group.fan_out,
                    b=data(self.inputs) + group.first_visit * width * itemsize, b_row=width, b_column=1,
                    c=data(weight_grad) + group.first_slot * width * itemsize, c_row=width,
                    bias=NULL, accumulate=False,
                )
                product += 1
            if for_bias:
                product[0] = column_sums_of(
                    kernels, deltas, group.visits, group.fan_out, data(bias_grad) + group.first_slot * itemsize
                )
                product += 1
        multiply_all(kernels, products.items, products.count)
        x_grad = scatter(self.examples, input_grads, self.example_count) if for_x else None
        return x_grad, weight_grad, bias_grad
