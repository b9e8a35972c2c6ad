"""Attention, a block of queries at a time, so that the scores stay in the cache. Backward computes them again.

query (..., L, E), key (..., S, E) and value (..., S, V) have the same leading dimensions, and are not empty.
`bias` broadcasts to (..., L, S). The dropout mask depends on `seed` and on a weight's position alone.

A hidden key has a weight of 0, but in a product 0 times an infinity or a NaN is NaN. So a pass whose result is not
finite is run again, with products that leave out the terms of weight 0.
"""
cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset
from numpy cimport ndarray

from pydl._core.cpu._gemm.blocks cimport fetch_to_read
from pydl._core.cpu._gemm.serial cimport multiply_here
from pydl._core.cpu._runtime.native cimport Kernels, Product, Task, read_real, write_real
from pydl._core.cpu._runtime.runtime cimport ceil_divide, product_kernels_for, run_tasks, threads_for
from pydl._core.cpu.memory cimport aligned, contiguous, data, empty, length, shape_of, stride, zeros
from pydl._core.cpu.pointwise cimport sum_over
from pydl._core.cpu.stacks cimport Stack, row_at, stack_of

import numpy

cnp.import_array()


cdef extern from "attention.h" nogil:
    ctypedef struct ScoreBlock:
        ptrdiff_t rows, columns, stride, visible
        double scale

    ctypedef struct AttentionKernels:
        void (*weigh)(const ScoreBlock*, void*, const void*, ptrdiff_t) noexcept nogil
        void (*unweigh)(const ScoreBlock*, void*, const void*, void*, ptrdiff_t) noexcept nogil

    const AttentionKernels* attention_kernels(const Kernels* shared)


cdef enum:
    MAX_FETCHED_BYTES = 32 << 10
    QUERY_BLOCK = 48
    KEY_UNIT = 16  # The widest vector.
    MAX_UNPACKED_QUERIES = 4  # For so few, as when text is generated, transposing the keys is not worth its time.
    TASKS_PER_THREAD = 4


# A matrix for a product to read or write.
cdef struct Matrix:
    char* start
    ptrdiff_t row, column  # Strides.


cdef struct Job:
    const Kernels* kernels
    const AttentionKernels* softmax
    Stack query, key, value, bias, out, weights  # In backward, `out` and `weights` are their gradients.
    Stack query_grad, key_grad, value_grad, bias_grad
    double scale, dropout
    uint64_t seed
    bint is_causal, is_packed, skips_zeros
    ptrdiff_t block_rows, score_stride
    # When heads are too few to go round, each one's blocks are dealt into parts. A unit is one part of one head.
    ptrdiff_t parts, units, tasks
    char* memory
    ptrdiff_t memory_stride, score_bytes, packed_key_bytes, finite_bytes
    double cost


# What a task keeps to itself.
cdef struct Workspace:
    char* weights
    char* grads
    char* packed_keys
    char* packed_values
    char* finite
    void* scratch


cdef inline Matrix rows_of(const Stack* stack, ptrdiff_t head, ptrdiff_t first) noexcept nogil:
    return Matrix(row_at(stack, head, first), stack.row_stride, stack.column_stride)


cdef inline Matrix transposed(Matrix matrix) noexcept nogil:
    return Matrix(matrix.start, matrix.column, matrix.row)


cdef inline Product product(Matrix a, Matrix b, Matrix c, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k) noexcept nogil:
    cdef Product p
    memset(&p, 0, sizeof(p))
    p.m, p.n, p.k, p.c, p.c_row = m, n, k, c.start, c.row
    p.a, p.a_row, p.a_column, p.b, p.b_row, p.b_column = a.start, a.row, a.column, b.start, b.row, b.column
    return p


cdef void pack_transpose(const Job* job, const Stack* stack, ptrdiff_t head, char* packed) noexcept nogil:
    cdef Matrix b = transposed(rows_of(stack, head, 0))
    cdef Product p = product(b, b, b, 0, stack.rows, stack.columns)
    if job.is_packed:
        job.kernels.pack_b(&p, packed)


cdef void fetch(const Stack* stack, ptrdiff_t head) noexcept nogil:
    """A head's rows are short and far apart, which defeats the processor's own prefetcher."""
    cdef ptrdiff_t row, size = stack.columns * stack.itemsize
    if stack.column_stride != 1 or stack.rows * size > MAX_FETCHED_BYTES:
        return
    cdef const char* start = row_at(stack, head, 0)
    for row in range(stack.rows):
        fetch_to_read(start + row * stack.row_stride * stack.itemsize, size)


cdef void compare(
    const Job* job, const ScoreBlock* block, char* out, Matrix rows, const Stack* others, ptrdiff_t head,
    const char* packed, void* scratch,
) noexcept nogil:
    """out = rows @ others.T, where `packed` is from pack_transpose."""
    cdef Product p = product(
        rows, transposed(rows_of(others, head, 0)), Matrix(out, block.stride, 1),
        block.rows, block.columns, others.columns,
    )
    if job.is_packed:
        job.kernels.multiply(&p, packed)
    else:
        multiply_here(job.kernels, &p, scratch)


cdef void multiply_weights(const Job* job, const Workspace* space, Product p) noexcept nogil:
    """With `skips_zeros`, the finite elements of b are multiplied as ever, so that they round as ever."""
    cdef const Kernels* kernels = job.kernels
    if not job.skips_zeros:
        multiply_here(kernels, &p, space.scratch)
        return
    cdef ptrdiff_t i, j, term, at
    cdef Product finite = p
    finite.b, finite.b_row, finite.b_column = space.finite, p.n, 1
    for term in range(p.k):
        for j in range(p.n):
            value = read_real(kernels, p.b, term * p.b_row + j * p.b_column)
            write_real(kernels, finite.b, term * p.n + j, value if isfinite(value) else 0)
    multiply_here(kernels, &finite, space.scratch)
    for term in range(p.k):
        for j in range(p.n):
            value = read_real(kernels, p.b, term * p.b_row + j * p.b_column)
            for i in range(0 if isfinite(value) else p.m):
                weight, at = read_real(kernels, p.a, i * p.a_row + term * p.a_column), i * p.c_row + j
                if weight != 0:
                    write_real(kernels, p.c, at, read_real(kernels, p.c, at) + weight * value)


cdef void blend(
    const Job* job, const ScoreBlock* block, char* factors, const Stack* source, const Stack* target, ptrdiff_t head,
    ptrdiff_t first, const Workspace* space,
) noexcept nogil:
    """The block's rows of target = factors @ source."""
    cdef Product p = product(
        Matrix(factors, block.stride, 1), rows_of(source, head, 0), rows_of(target, head, first),
        block.rows, source.columns, block.columns,
    )
    multiply_weights(job, space, p)


cdef void spread(
    const Job* job, const ScoreBlock* block, char* factors, Matrix rows, const Stack* target, ptrdiff_t unit,
    const Workspace* space,
) noexcept nogil:
    """target += factors.T @ rows."""
    cdef Product p = product(
        Matrix(factors, 1, block.stride), rows, rows_of(target, unit, 0), block.columns, target.columns, block.rows
    )
    p.accumulate = True
    multiply_weights(job, space, p)


cdef ScoreBlock weigh(const Job* job, const Workspace* space, ptrdiff_t head, ptrdiff_t first) noexcept nogil:
    """Put the weights of the block of queries that starts at `first` in the workspace."""
    cdef ptrdiff_t keys = job.key.rows, rows = min(job.block_rows, job.query.rows - first)
    cdef ScoreBlock block = ScoreBlock(rows, keys, job.score_stride, keys, job.scale)
    if job.is_causal:
        block.visible, block.columns = first + 1, min(ceil_divide(first + rows, KEY_UNIT) * KEY_UNIT, keys)
    queries = rows_of(&job.query, head, first)
    compare(job, &block, space.weights, queries, &job.key, head, space.packed_keys, space.scratch)
    job.softmax.weigh(&block, space.weights, row_at(&job.bias, head, first), job.bias.row_stride)
    return block


cdef void drop(const Job* job, const ScoreBlock* block, char* values, ptrdiff_t head, ptrdiff_t first) noexcept nogil:
    if job.dropout == 0:
        return
    cdef double scale = 1 / (1 - job.dropout) if job.dropout < 1 else 0
    cdef uint32_t threshold = <uint32_t>min(job.dropout * 4294967296.0, 4294967295.0)
    cdef ptrdiff_t row
    for row in range(head * job.query.rows + first, head * job.query.rows + first + block.rows):
        job.kernels.dropout(block.columns, values, values, scale, threshold, job.seed, <uint64_t>row * job.key.rows)
        values += block.stride * job.kernels.itemsize


cdef Workspace workspace_of(const Job* job, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef char* weights = job.memory + task * job.memory_stride
    cdef char* grads = weights + job.score_bytes + job.packed_key_bytes
    cdef char* finite = weights + job.memory_stride - job.finite_bytes
    return Workspace(weights, grads, weights + job.score_bytes, grads + job.score_bytes, finite, scratch)


cdef void begin_head(const Job* job, const Workspace* space, ptrdiff_t head) noexcept nogil:
    fetch(&job.query, head)
    fetch(&job.value, head)
    fetch(&job.out, head)
    pack_transpose(job, &job.key, head, space.packed_keys)


cdef void forward_task(void* shared, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>shared
    cdef Workspace space = workspace_of(job, task, scratch)
    cdef ScoreBlock block
    cdef ptrdiff_t unit, head, first, row, itemsize = job.kernels.itemsize
    for unit in range(task * job.units // job.tasks, (task + 1) * job.units // job.tasks):
        head, first = unit // job.parts, unit % job.parts * job.block_rows
        begin_head(job, &space, head)
        while first < job.query.rows:
            block = weigh(job, &space, head, first)
            drop(job, &block, space.weights, head, first)
            blend(job, &block, space.weights, &job.value, &job.out, head, first, &space)
            if job.weights.start != NULL:
                for row in range(block.rows):
                    weights = space.weights + row * block.stride * itemsize
                    memcpy(row_at(&job.weights, head, first + row), weights, block.columns * itemsize)
            first += job.parts * job.block_rows


cdef void clear(const Stack* stack, ptrdiff_t matrix) noexcept nogil:
    cdef char* start = row_at(stack, matrix, 0)
    cdef ptrdiff_t row
    for row in range(stack.rows):
        memset(start + row * stack.row_stride * stack.itemsize, 0, stack.columns * stack.itemsize)


cdef void backward_task(void* shared, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>shared
    cdef Workspace space = workspace_of(job, task, scratch)
    cdef ScoreBlock block
    cdef ptrdiff_t unit, head, first, row
    for unit in range(task * job.units // job.tasks, (task + 1) * job.units // job.tasks):
        head, first = unit // job.parts, unit % job.parts * job.block_rows
        begin_head(job, &space, head)
        pack_transpose(job, &job.value, head, space.packed_values)
        clear(&job.key_grad, unit)
        clear(&job.value_grad, unit)
        while first < job.query.rows:
            block, out_grads = weigh(job, &space, head, first), rows_of(&job.out, head, first)
            compare(job, &block, space.grads, out_grads, &job.value, head, space.packed_values, scratch)
            if job.weights.start != NULL:
                for row in range(block.rows):
                    grads = space.grads + row * block.stride * job.kernels.itemsize
                    job.kernels.add(block.columns, grads, grads, 1, row_at(&job.weights, head, first + row), 1)
            drop(job, &block, space.grads, head, first)
            job.softmax.unweigh(&block, space.grads, space.weights, row_at(&job.bias_grad, head, first), job.key.rows)
            drop(job, &block, space.weights, head, first)
            blend(job, &block, space.grads, &job.key, &job.query_grad, head, first, &space)
            spread(job, &block, space.grads, rows_of(&job.query, head, first), &job.key_grad, unit, &space)
            spread(job, &block, space.weights, out_grads, &job.value_grad, unit, &space)
            first += job.parts * job.block_rows


cdef Job plan(
    ndarray query, ndarray key, ndarray value, ndarray bias, double scale, bint is_causal, double dropout, uint64_t seed
) except *:
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.kernels = product_kernels_for(query)
    job.softmax = attention_kernels(job.kernels)
    job.query, job.key, job.value, job.bias = stack_of(query), stack_of(key), stack_of(value), stack_of(bias)
    job.scale, job.is_causal, job.dropout, job.seed = scale, is_causal, dropout, seed
    cdef ptrdiff_t heads = job.query.count, queries = job.query.rows, keys = job.key.rows
    cdef ptrdiff_t blocks = ceil_divide(queries, QUERY_BLOCK)
    job.block_rows, job.is_packed = ceil_divide(queries, blocks), queries > MAX_UNPACKED_QUERIES
    # An odd number of cache lines, so that a column does not crowd into a few cache sets.
    job.score_stride = (ceil_divide(keys, KEY_UNIT) | 1) * KEY_UNIT
    job.cost = heads * (queries + 4.0) * (keys + 16.0) * (job.key.columns + job.value.columns + 32.0) / 16
    cdef ptrdiff_t threads = threads_for(job.cost)
    job.parts = 1 if heads % threads == 0 else min(blocks, ceil_divide(2 * threads, heads))
    job.units = heads * job.parts
    job.tasks = 1 if threads == 1 else min(job.units, threads * TASKS_PER_THREAD)
    return job


cdef int run_once(Task task, Job* job, bint is_backward) except -1:
    cdef ptrdiff_t itemsize = job.kernels.itemsize, panel = max(job.kernels.tile_columns, <ptrdiff_t>KEY_UNIT)
    cdef ptrdiff_t packed_row_bytes = ceil_divide(job.key.rows, panel) * panel * itemsize if job.is_packed else 0
    job.score_bytes = job.block_rows * job.score_stride * itemsize
    job.packed_key_bytes = packed_row_bytes * job.key.columns
    job.memory_stride = job.score_bytes + job.packed_key_bytes
    if is_backward:
        job.memory_stride += job.score_bytes + packed_row_bytes * job.value.columns
    if job.skips_zeros:
        elements = max(job.key.rows, job.block_rows) * max(job.key.columns, job.value.columns)
        job.finite_bytes = ceil_divide(elements, KEY_UNIT) * KEY_UNIT * itemsize
        job.memory_stride += job.finite_bytes
    memory = empty((job.tasks, job.memory_stride), numpy.dtype(numpy.uint8))
    job.memory = data(memory)
    return run_tasks(task, job, job.tasks, job.cost)


cdef int run(Task task, Job* job, bint is_backward, tuple results) except -1:
    run_once(task, job, is_backward)
    if not (job.is_causal or job.bias.start != NULL):
        return 0
    for result in results:
        if not isfinite(sum_over(result.ravel("K"), 1)):
            job.skips_zeros = True
            return run_once(task, job, is_backward)
    return 0


cdef ndarray broadcast_bias(ndarray bias, tuple shape):
    """With contiguous rows, and without writing out the other dimensions that it is broadcast along."""
    if bias is None:
        return None
    if shape_of(bias)[-1:] != shape[-1:] or not cnp.PyArray_ISALIGNED(bias) or stride(bias, bias.ndim - 1) != 1:
        bias = contiguous(numpy.broadcast_to(bias, shape_of(bias)[:-1] + shape[-1:]))
    return numpy.broadcast_to(bias, shape)


cdef ndarray empty_like(ndarray model, ptrdiff_t width):
    """Heads that were cut from the rows of one matrix are laid out so again, and can be joined without a copy."""
    shape = shape_of(model)[:-1]
    if model.ndim == 4 and 0 < stride(model, 1) < stride(model, 2):
        return empty((shape[0], shape[2], shape[1], width), model.dtype).swapaxes(1, 2)
    return empty((*shape, width), model.dtype)


def forward(
    ndarray query not None, ndarray key not None, ndarray value not None, ndarray bias, double scale, bint is_causal,
    double dropout, uint64_t seed, bint with_weights,
):
    """The result (..., L, V), and the weights (..., L, S) after dropout if `with_weights`."""
    weights_shape = shape_of(query)[:-1] + shape_of(key)[-2:-1]
    query, key, value, bias = aligned(query), aligned(key), aligned(value), broadcast_bias(bias, weights_shape)
    cdef Job job = plan(query, key, value, bias, scale, is_causal, dropout, seed)
    out = empty_like(query, length(value, value.ndim - 1))
    cdef ndarray weights = None
    if with_weights:
        weights = zeros(weights_shape, query.dtype) if is_causal else empty(weights_shape, query.dtype)
    job.out, job.weights = stack_of(out), stack_of(weights)
    run(forward_task, &job, False, (out,))
    return out, weights


cdef ndarray empty_for_parts(ndarray model, ptrdiff_t parts):
    shape = shape_of(model)
    return empty_like(model, shape[-1]) if parts == 1 else empty((*shape[:-2], parts, *shape[-2:]), model.dtype)


def backward(
    ndarray query not None, ndarray key not None, ndarray value not None, ndarray bias, double scale, bint is_causal,
    double dropout, uint64_t seed, ndarray out_grad not None, ndarray weights_grad, bint for_bias,
):
    """The gradients of query, key, value and, if `for_bias`, the bias as broadcast. `weights_grad` may be None."""
    weights_shape = shape_of(query)[:-1] + shape_of(key)[-2:-1]
    query, key, value, bias = aligned(query), aligned(key), aligned(value), broadcast_bias(bias, weights_shape)
    out_grad, weights_grad = aligned(out_grad), broadcast_bias(weights_grad, weights_shape)
    cdef Job job = plan(query, key, value, bias, scale, is_causal, dropout, seed)
    query_grad = empty_like(query, job.query.columns)
    key_grad, value_grad = empty_for_parts(key, job.parts), empty_for_parts(value, job.parts)
    cdef ndarray bias_grad = zeros(weights_shape, query.dtype) if for_bias else None
    job.out, job.weights, job.bias_grad = stack_of(out_grad), stack_of(weights_grad), stack_of(bias_grad)
    job.query_grad, job.key_grad, job.value_grad = stack_of(query_grad), stack_of(key_grad), stack_of(value_grad)
    run(backward_task, &job, True, (query_grad, key_grad, value_grad))
    if job.parts == 1:
        return query_grad, key_grad, value_grad, bias_grad
    with numpy.errstate(all="ignore"):
        return query_grad, key_grad.sum(-3), value_grad.sum(-3), bias_grad
