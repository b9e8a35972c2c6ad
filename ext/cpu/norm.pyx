"""Normalisation of an array (batch, channels, size), which is not empty. A weight or bias has shape (channels,).

A matrix is taken to have a `size` of 1.

`kind` says which elements share a mean and a variance:

    "layer"   each example, where size is 1          "batch"   each channel
    "rms"     the same, with a mean of 0             "group"   each of `groups` runs of an example's channels

`moments` is float64 of shape (sets, 2): each set's mean and biased variance. Only a "batch" promises their order.
"""
cimport numpy as cnp
from libc.string cimport memcpy, memset
from numpy cimport ndarray

from pydl._core.cpu._memory.array_cache cimport new_like
from pydl._core.cpu._runtime.native cimport Kernels, read_real, write_real
from pydl._core.cpu._runtime.runtime cimport ceil_divide, kernels_for, run_tasks, share_of, threads_for
from pydl._core.cpu.memory cimport contiguous, data, length, new_matrix, new_vector

import numpy

cnp.import_array()


cdef extern from "norm.h" nogil:
    enum: NORM_MAX_COLUMNS

    ctypedef struct Moments:
        double mean, variance

    ctypedef struct NormBlock:
        ptrdiff_t count, size, stride
        char* x
        char* grad
        char* out
        char* weight
        char* bias
        double* weight_grad
        double* bias_grad
        Moments* moments
        double epsilon
        bint is_centred
        int weight_step
        bint has_constant_moments

    ctypedef void (*NormKernel)(const NormBlock*) noexcept nogil

    ctypedef struct NormPair:
        NormKernel forward, backward

    ctypedef struct NormKernels:
        NormPair rows, planes, columns

    const NormKernels* norm_kernels(const Kernels* shared)


cdef enum:
    TASKS_PER_THREAD = 2
    COLUMN_UNIT = 16  # No two threads write to one cache line.

cdef enum Layout:
    ROWS, COLUMNS, CHANNELS, GROUPS

cdef enum Kind:
    LAYER, RMS, BATCH, GROUP

cdef dict KINDS = {"layer": LAYER, "rms": RMS, "batch": BATCH, "group": GROUP}
cdef cnp.dtype DOUBLE = numpy.dtype(numpy.float64)


cdef struct Job:
    NormPair kernels
    NormKernel kernel
    Layout layout
    NormBlock whole  # With the sizes of one block, and the addresses of the first.
    ptrdiff_t itemsize, channels, groups
    ptrdiff_t sets, span, tasks  # A task takes `span` sets. With ROWS, it takes as many of each group.
    ptrdiff_t totals_stride  # Tasks that share channels each have their own sums for the weight and the bias.
    double cost


cdef inline char* moved(char* address, ptrdiff_t offset) noexcept nogil:
    return NULL if address == NULL else address + offset


cdef NormBlock block_at(
    const Job* job, ptrdiff_t task, ptrdiff_t first_set, ptrdiff_t element, ptrdiff_t channel
) noexcept nogil:
    cdef NormBlock block = job.whole
    block.moments += first_set
    block.x += element * job.itemsize
    block.grad, block.out = moved(block.grad, element * job.itemsize), moved(block.out, element * job.itemsize)
    block.weight, block.bias = moved(block.weight, channel * job.itemsize), moved(block.bias, channel * job.itemsize)
    if block.grad != NULL:
        block.weight_grad += task * job.totals_stride + channel
        block.bias_grad += task * job.totals_stride + channel
    return block


cdef void run_sets(void* shared, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>shared
    cdef ptrdiff_t index, start = task * job.span, stop = min(start + job.span, job.sets)
    cdef ptrdiff_t count = job.whole.count, size = job.whole.size
    cdef NormBlock block
    if job.layout == ROWS:
        for index in range(job.groups):
            block = block_at(job, task, index * job.sets + start, start * job.channels + index * size, index * size)
            block.count = stop - start
            job.kernel(&block)
    elif job.layout == COLUMNS:
        block = block_at(job, task, start, start, start)
        block.size = stop - start
        job.kernel(&block)
    elif job.layout == CHANNELS:
        for index in range(start, stop):
            block = block_at(job, task, index, index * size, index)
            job.kernel(&block)
    else:
        for index in range(start, stop):
            block = block_at(job, task, index, index * count * size, index % job.groups * count)
            job.kernel(&block)


cdef inline ptrdiff_t moment_count(const Job* job) noexcept:
    return job.sets * job.groups if job.layout == ROWS else job.sets


cdef Job plan(Kind kind, ptrdiff_t groups, ndarray x, ndarray weight, double epsilon) except *:
    cdef const NormKernels* kernels = norm_kernels(kernels_for(x))
    cdef ptrdiff_t batch = length(x, 0), channels = length(x, 1), size = length(x, 2) if cnp.PyArray_NDIM(x) > 2 else 1
    cdef Job job
    memset(&job, 0, sizeof(job))
    cdef NormBlock* block = &job.whole
    block.x, block.weight, block.epsilon, block.is_centred = data(x), data(weight), epsilon, kind != RMS
    job.itemsize, job.channels, job.groups = cnp.PyArray_ITEMSIZE(x), channels, groups if kind == GROUP else 1
    if kind == GROUP and size > 1:
        job.layout, job.kernels, job.sets, job.totals_stride = GROUPS, kernels.planes, batch * groups, 2 * channels
        block.count, block.size, block.stride, block.weight_step = channels // groups, size, size, 1
    elif kind != BATCH:
        job.layout, job.kernels, job.sets, job.totals_stride = ROWS, kernels.rows, batch, 2 * channels
        block.size, block.stride = channels // job.groups, channels
    elif size > 1:
        job.layout, job.kernels, job.sets = CHANNELS, kernels.planes, channels
        block.count, block.size, block.stride = batch, size, channels * size
    else:
        job.layout, job.kernels, job.sets = COLUMNS, kernels.columns, channels
        block.count, block.stride = batch, channels
    job.cost = 0.5 * cnp.PyArray_SIZE(x) + 50.0 * moment_count(&job)
    cdef ptrdiff_t threads = threads_for(job.cost)
    if job.layout == COLUMNS:
        job.span = min(share_of(channels, threads, COLUMN_UNIT), <ptrdiff_t>NORM_MAX_COLUMNS)
    else:
        job.span = ceil_divide(job.sets, threads * TASKS_PER_THREAD if threads > 1 else 1)
    job.tasks = ceil_divide(job.sets, job.span)
    return job


cdef ndarray weight_or_ones(ndarray weight, ndarray x):
    return numpy.ones(length(x, 1), x.dtype) if weight is None else contiguous(weight)


def forward(
    str kind, ptrdiff_t groups, ndarray x not None, ndarray weight, ndarray bias, double epsilon, ndarray moments
):
    """The result and its moments. A "batch" may be given moments, to use in place of its own."""
    x, weight, bias = contiguous(x), weight_or_ones(weight, x), None if bias is None else contiguous(bias)
    cdef Job job = plan(KINDS[kind], groups, x, weight, epsilon)
    job.whole.has_constant_moments = moments is not None
    moments = new_matrix(moment_count(&job), 2, DOUBLE) if moments is None else contiguous(moments)
    cdef ndarray out = new_like(x)
    job.kernel, job.whole.moments = job.kernels.forward, <Moments*>data(moments)
    job.whole.bias, job.whole.out = data(bias), data(out)
    run_tasks(run_sets, &job, job.tasks, job.cost)
    return out, moments


def backward(
    str kind, ptrdiff_t groups, ndarray x not None, ndarray weight, double epsilon, ndarray moments not None,
    bint has_constant_moments, ndarray grad not None, bint for_x,
):
    """The gradients of x (if `for_x`), the weight and the bias, given the moments that `forward` returned."""
    x, weight, grad = contiguous(x), weight_or_ones(weight, x), contiguous(grad)
    cdef Job job = plan(KINDS[kind], groups, x, weight, epsilon)
    cdef ndarray out = new_like(x) if for_x else None
    cdef ptrdiff_t task, i, copies = job.tasks if job.totals_stride else 1
    cdef ndarray totals = new_matrix(copies, 2 * job.channels, DOUBLE)
    cdef double* sums = <double*>memset(data(totals), 0, copies * 2 * job.channels * sizeof(double))
    job.kernel, job.whole.moments = job.kernels.backward, <Moments*>data(moments)
    job.whole.has_constant_moments, job.whole.grad, job.whole.out = has_constant_moments, data(grad), data(out)
    job.whole.weight_grad, job.whole.bias_grad = sums, sums + job.channels
    run_tasks(run_sets, &job, job.tasks, job.cost)
    for task in range(1, copies):
        for i in range(job.totals_stride):
            sums[i] += sums[task * job.totals_stride + i]
    return out, rounded(sums, job.channels, x), rounded(sums + job.channels, job.channels, x)


cdef ndarray rounded(const double* values, ptrdiff_t count, ndarray like):
    """NumPy's own cast would warn of an overflow."""
    cdef ndarray result = new_vector(count, like.descr)
    cdef float* singles = <float*>data(result)
    cdef ptrdiff_t i, four
    if cnp.PyArray_TYPE(like) == cnp.NPY_FLOAT64:
        memcpy(singles, values, count * sizeof(double))
        return result
    for four in range(count // 4):  # At -O2, only a loop of a known length is vectorised.
        for i in range(4):
            singles[4 * four + i] = <float>values[4 * four + i]
    for i in range(count // 4 * 4, count):
        singles[i] = <float>values[i]
    return result


def update_running(ndarray mean not None, ndarray variance not None, ndarray moments not None, double momentum,
                   double correction):
    """Move `mean` and `variance` towards `moments`, whose variances are first multiplied by `correction`."""
    cdef const Kernels* kernels = kernels_for(mean)
    cdef const double* values = <double*>data(moments)
    cdef ndarray working
    cdef ptrdiff_t i, column
    cdef double factor
    for column, running in enumerate((mean, variance)):
        working, factor = contiguous(running), momentum * (correction if column else 1)
        for i in range(length(working, 0)):
            write_real(
                kernels, data(working), i,
                (1 - momentum) * read_real(kernels, data(working), i) + factor * values[2 * i + column],
            )
        if working is not running:
            running[...] = working
