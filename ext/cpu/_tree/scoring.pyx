"""Scoring a softmax tree's nodes one at a time, as a search reaches them.

Every example starts at the root, so that is one GEMM. Below it each example goes its own way.
"""
cimport cython
cimport numpy as cnp
from numpy cimport ndarray

from pydl._core.cpu._gemm.parallel cimport multiply
from pydl._core.cpu._gemm.serial cimport multiply_here, product_of
from pydl._core.cpu._runtime.runtime cimport kernels_for, threads_for
from pydl._core.cpu.memory cimport aligned, contiguous, data, indices, length, new_matrix
from pydl._core.topology cimport Topology, count_below

import numpy

cnp.import_array()


@cython.final
cdef class Scoring:
    """For a search that follows about `paths` paths for each row of `x`.

    `excluded` is None, or leaves: a row of them for each example, or one row for all.
    """

    def __init__(
        self, Topology tree not None, ndarray x not None, ndarray weight not None, ndarray bias, ndarray excluded,
        ptrdiff_t paths,
    ):
        x, weight, bias = contiguous(x), aligned(weight), None if bias is None else contiguous(bias)
        cdef ptrdiff_t examples = length(x, 0), root_fan_out = indices(tree.fan_outs)[0]
        cdef ndarray root_logits = new_matrix(examples, root_fan_out, x.descr)
        cdef Scorer* scorer = &self.scorer
        scorer.kernels = kernels_for(x)
        scorer.root = product_of(x, weight[:root_fan_out].T, root_logits)
        scorer.root.bias = data(bias)
        multiply(scorer.kernels, &scorer.root)

        self.cost = examples * (10.0 * root_fan_out + 10.0 * paths * tree.depth * length(x, 1))
        scorer.tasks, scorer.max_fan_out = min(threads_for(self.cost), examples), tree.max_fan_out
        scorer.fan_outs, scorer.first_children = indices(tree.fan_outs), indices(tree.first_children)
        cdef ndarray logits = new_matrix(scorer.tasks, scorer.max_fan_out, x.descr)
        scorer.ids, scorer.logits = indices(tree.ids), data(logits)
        if excluded is not None:
            excluded = contiguous(numpy.sort(excluded) if length(excluded, 1) > 1 else excluded)
            scorer.excluded, scorer.excluded_count = indices(excluded), length(excluded, 1)
            scorer.excluded_stride = length(excluded, 1) if length(excluded, 0) > 1 else 0
        self.arrays = tree, x, weight, bias, root_logits, logits, excluded


cdef char* children_log_probs(
    const Scorer* scorer, ptrdiff_t task, ptrdiff_t example, int64_t node, void* scratch
) noexcept nogil:
    cdef const Kernels* kernels = scorer.kernels
    cdef ptrdiff_t itemsize = kernels.itemsize, first_row = scorer.first_children[node] - 1
    cdef char* out = scorer.logits + task * scorer.max_fan_out * itemsize
    cdef char* logits = scorer.root.c + example * scorer.root.c_row * itemsize
    cdef Product product = scorer.root
    if node > 0:
        product.m, product.n, product.c, logits = 1, scorer.fan_outs[node], out, out
        product.a += example * product.a_row * itemsize
        product.b += first_row * product.b_column * itemsize
        if product.bias != NULL:
            product.bias += first_row * itemsize
        multiply_here(kernels, &product, scratch)
    kernels.log_probabilities(product.n, out, logits, kernels.normaliser(product.n, logits))
    return out


cdef Nodes excluded_from(const Scorer* scorer, ptrdiff_t example, int64_t first) noexcept nogil:
    if scorer.excluded_count == 0:
        return Nodes(NULL, NULL)
    cdef const int64_t* row = scorer.excluded + example * scorer.excluded_stride
    return Nodes(row + count_below(row, scorer.excluded_count, first), row + scorer.excluded_count)
