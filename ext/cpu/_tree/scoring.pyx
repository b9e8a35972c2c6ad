"""Scoring a softmax tree's nodes one at a time, as a search reaches them.

Every example starts at the root, so that is one GEMM. Below it each example goes its own way.
"""
cimport cython
cimport numpy as cnp
from numpy cimport ndarray

from pydl._core.cpu._gemm.parallel cimport multiply
from pydl._core.cpu._gemm.serial cimport multiply_here, product_of
from pydl._core.cpu._int8.matrix cimport Matrix
from pydl._core.cpu._runtime.runtime cimport kernels_for, threads_for
from pydl._core.cpu.memory cimport aligned, contiguous, data, indices, length, new_matrix
from pydl._core.topology cimport Topology, count_below

import numpy

cnp.import_array()


@cython.final
cdef class Scoring:
    """For a search that follows about `paths` paths for each row of `x`.

    `weight` is an array or an int8 Matrix. `excluded` is None, or leaves: a row of them for each example, or one row
    for all.
    """

    def __init__(
        self, Topology tree not None, ndarray x not None, weight not None, ndarray bias, ndarray excluded,
        ptrdiff_t paths,
    ):
        x, bias = contiguous(x), None if bias is None else contiguous(bias)
        cdef ptrdiff_t examples = length(x, 0), root_fan_out = indices(tree.fan_outs)[0]
        cdef ndarray root_logits = new_matrix(examples, root_fan_out, x.descr)
        cdef Scorer* scorer = &self.scorer
        scorer.kernels = kernels_for(x)
        cdef Matrix matrix = weight if type(weight) is Matrix else None
        cdef ndarray rounded = None
        if matrix is None:
            weight = aligned(weight)
            scorer.root = product_of(x, weight[:root_fan_out].T, root_logits)
            scorer.root.bias = data(bias)
            multiply(scorer.kernels, &scorer.root)
        else:
            scorer.root.m, scorer.root.n, scorer.root.c_row = examples, root_fan_out, root_fan_out
            scorer.root.c, scorer.int8_kernels, rounded = data(root_logits), matrix.kernels, matrix.rounded(x)
            scorer.int8 = Int8Product(&matrix.weights, 0, 0, 1, data(rounded), <float*>data(bias), NULL, 0)
            matrix.multiply(
                examples, <float*>data(x), length(x, 1), 0, root_fan_out, scorer.int8.bias, <float*>scorer.root.c,
                root_fan_out,
            )

        self.cost = examples * (10.0 * root_fan_out + 10.0 * paths * tree.depth * length(x, 1))
        scorer.tasks, scorer.max_fan_out = min(threads_for(self.cost), examples), tree.max_fan_out
        scorer.fan_outs, scorer.first_children = indices(tree.fan_outs), indices(tree.first_children)
        cdef ndarray logits = new_matrix(scorer.tasks, scorer.max_fan_out, x.descr)
        scorer.ids, scorer.logits = indices(tree.ids), data(logits)
        if excluded is not None:
            excluded = contiguous(numpy.sort(excluded) if length(excluded, 1) > 1 else excluded)
            scorer.excluded, scorer.excluded_count = indices(excluded), length(excluded, 1)
            scorer.excluded_stride = length(excluded, 1) if length(excluded, 0) > 1 else 0
        self.arrays = tree, x, weight, bias, root_logits, logits, excluded, rounded


cdef char* children_log_probs(
    const Scorer* scorer, ptrdiff_t task, ptrdiff_t example, int64_t node, void* scratch
) noexcept nogil:
    cdef const Kernels* kernels = scorer.kernels
    cdef ptrdiff_t itemsize = kernels.itemsize, first_row = scorer.first_children[node] - 1
    cdef char* out = scorer.logits + task * scorer.max_fan_out * itemsize
    cdef char* logits = scorer.root.c + example * scorer.root.c_row * itemsize
    cdef Product product = scorer.root
    cdef Int8Product int8
    if node > 0 and scorer.int8_kernels != NULL:
        product.n, logits, int8 = scorer.fan_outs[node], out, scorer.int8
        int8.first, int8.stop, int8.out = first_row, first_row + product.n, <float*>out
        int8.rounded += example * scorer.int8_kernels.rounded_bytes(int8.weights.columns)
        scorer.int8_kernels.multiply(&int8)
    elif node > 0:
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
