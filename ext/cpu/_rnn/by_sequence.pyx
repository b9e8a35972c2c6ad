"""The step loops of a recurrent layer: at each step, a product with the recurrent weights and one cell kernel.

Sequences are packed: sorted longest first, with each step holding one row for each that is still running.
Each thread takes some sequences through their steps, so threads never wait for each other between steps.
"""
cimport numpy as cnp
from libc.string cimport memcmp, memcpy

from pydl._core.cpu._gemm.blocks cimport Lookahead, block_kernels, lookahead_of
from pydl._core.cpu._gemm.parallel cimport multiply
from pydl._core.cpu._gemm.serial cimport block_of, multiply_here
from pydl._core.cpu._runtime.native cimport packed_bytes
from pydl._core.cpu._runtime.runtime cimport ceil_divide, run_tasks, threads_for
from pydl._core.cpu.gemm cimport packed
from pydl._core.cpu.memory cimport data, empty, indices, length, new_indices, stride, zeros

cnp.import_array()


cdef extern from "threads/work_stealing.h" nogil:
    ctypedef struct Share:
        ptrdiff_t task, first, stop, round

    ctypedef struct Chains:
        void* job
        ptrdiff_t rounds, tasks, chains_per_task
        void (*take_up)(void*, const Share*) noexcept nogil
        void (*put_down)(void*, const Share*) noexcept nogil
        void (*advance)(void*, const Share*, void*) noexcept nogil

    int run_chains(const Chains* work)


cdef enum:
    FETCHED_RUN = 512  # Bytes.
    # Between what two tasks write at every step. A processor prefetches far past the end of its own rows.
    GAP_BYTES = 4096
    # A chain is a run of the sequences that is never divided between threads.
    MIN_CHAIN_ROWS = 4
    MAX_CHAINS_PER_TASK = 4
    MIN_STEPS_TO_STEAL = 12


cdef struct Job:
    const StepLoop* loop
    int64_t* chains  # Chain i has the sequences [chains[i], chains[i + 1]).
    ptrdiff_t grads_bytes  # From one chain's vector gradients to the next's. So the threads' pace changes no sum.
    # Each task's own rows of H, `task_bytes` apart. The first two stand in for the loop's while it runs.
    char* h
    char* c
    char* masked_grads
    ptrdiff_t task_bytes
    Product products[2]  # For each part.
    char* packed[2]
    bint starts_from_zero  # Then the first step's product has no terms.


cdef void multiply_step(
    const Job* job, const CellStep* step, char* state, ptrdiff_t state_row, ptrdiff_t count, Lookahead* ahead,
    void* scratch,
) noexcept nogil:
    """Odd steps take the columns in the opposite order, starting with the weights that are still in the cache."""
    cdef const Kernels* kernels = job.loop.kernels
    cdef ptrdiff_t width = max(256 // kernels.itemsize, 2 * kernels.tile_columns)  # What the widest tile covers.
    cdef ptrdiff_t part, groups, group, column
    cdef Product product, block
    for part in range(job.loop.part_count):
        product = connect(job.loop, job.products[part], step, job.loop.parts[part].offset, state, state_row)
        if job.packed[part] == NULL:
            multiply_here(kernels, &product, scratch)
            continue
        if count == 0 and job.starts_from_zero:
            product.k = 0
        groups = ceil_divide(product.n, width)
        for group in range(groups):
            column = width * (groups - 1 - group if count % 2 == 1 else group)
            block = block_of(&product, kernels.itemsize, 0, product.m, column, width)
            block_kernels(kernels).multiply(&block, job.packed[part] + column * packed_bytes(kernels, block.k), ahead)


cdef inline CellStep step_of(const Job* job, const Share* share, ptrdiff_t first, ptrdiff_t stop) noexcept nogil:
    """The chains [first, stop) of a share, on the task's own state."""
    cdef CellStep step = step_at(job.loop, share.round, job.chains[first], job.chains[stop])
    cdef ptrdiff_t rows_before = job.chains[first] - job.chains[share.first]
    cdef ptrdiff_t offset = share.task * job.task_bytes + rows_before * step.hidden * job.loop.kernels.itemsize
    step.h, step.c = job.h + offset, row_at(job.c, 1, offset)
    return step


cdef inline char* factors_of(const Job* job, const Share* share) noexcept nogil:
    return row_at(job.loop.factors, job.chains[share.first], job.loop.whole.hidden * job.loop.kernels.itemsize)


# A product fetches what the cell kernel after it will use, but for the gates that it adds to itself.

cdef void step_forward(void* argument, const Share* share, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef const Kernels* kernels = job.loop.kernels
    cdef CellStep step = step_of(job, share, share.first, share.stop)
    if step.rows <= 0:
        return
    cdef ptrdiff_t record_bytes = step.record.size * kernels.itemsize, joint_bytes = step.joint * kernels.itemsize
    cdef Lookahead ahead = lookahead_of(
        kernels, step.rows, step.joint, step.hidden, step.records + joint_bytes, step.rows, record_bytes - joint_bytes,
        record_bytes,
    )
    ahead.is_for_writing = True
    if job.loop.factors == NULL:
        multiply_step(job, &step, step.h, step.hidden, share.round, &ahead, scratch)
    else:
        cell_kernels(kernels).mask_state(&step, factors_of(job, share))
        masked = step.records + step.record.h_masked * kernels.itemsize
        multiply_step(job, &step, masked, step.record.size, share.round, &ahead, scratch)
    cell_kernels(kernels).cells[job.loop.cell].forward(&step)


cdef void step_backward(void* argument, const Share* share, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef const StepLoop* loop = job.loop
    cdef CellStep part, step = step_of(job, share, share.first, share.stop)
    if step.rows <= 0:
        return
    cdef ptrdiff_t chain, following_round = min(share.round + 1, loop.steps - 1)
    for chain in range(share.first, share.stop):
        part = step_of(job, share, chain, chain + 1)
        part.vector_grads += chain * job.grads_bytes
        if part.rows > 0:
            cell_kernels(loop.kernels).cells[loop.cell].backward(&part)
    cdef CellStep following = step_at(loop, following_round, job.chains[share.first], job.chains[share.stop])
    cdef Lookahead ahead = lookahead_of(
        loop.kernels, step.rows, step.hidden, step.joint, following.records,
        ceil_divide(following.rows * step.record.size * loop.kernels.itemsize, FETCHED_RUN), FETCHED_RUN, FETCHED_RUN,
    )
    ahead.is_for_writing = True
    cdef char* h_grads = step.h if loop.factors == NULL else job.masked_grads + share.task * job.task_bytes
    multiply_step(job, &step, h_grads, step.hidden, share.round, &ahead, scratch)
    if loop.factors != NULL:
        cell_kernels(loop.kernels).add_masked(&step, factors_of(job, share), h_grads)


cdef void copy_state(const Job* job, const Share* share, char* own, char* whole, bint out) noexcept nogil:
    cdef ptrdiff_t row_bytes = job.loop.whole.hidden * job.loop.kernels.itemsize, first = job.chains[share.first]
    if own != whole:
        own, whole = own + share.task * job.task_bytes, whole + first * row_bytes
        memcpy(whole if out else own, own if out else whole, (job.chains[share.stop] - first) * row_bytes)


cdef void take_up(void* argument, const Share* share) noexcept nogil:
    cdef const Job* job = <Job*>argument
    copy_state(job, share, job.h, job.loop.whole.h, False)
    copy_state(job, share, job.c, job.loop.whole.c, False)


cdef void put_down(void* argument, const Share* share) noexcept nogil:
    cdef const Job* job = <Job*>argument
    copy_state(job, share, job.h, job.loop.whole.h, True)
    copy_state(job, share, job.c, job.loop.whole.c, True)


cdef void start_chains(void* work, ptrdiff_t task, void* scratch) noexcept nogil:
    run_chains(<Chains*>work)  # It fails only for want of a scratch, and this thread has one.


cdef ndarray cut_into_chains(const StepLoop* loop, ptrdiff_t count):
    """The bounds of `count` runs of the sequences, with about equal numbers of rows."""
    cdef ndarray bounds = new_indices(count + 1)
    cdef ptrdiff_t chain, sequence = 0, steps = loop.steps, taken = 0
    indices(bounds)[0] = 0
    for chain in range(1, count + 1):
        # `steps` is the length of `sequence`, which goes to the side of the cut that holds most of it.
        while steps > 0 and (2 * taken + steps) * count <= 2 * loop.whole.rows * chain:
            taken += steps
            sequence += 1
            while steps > 0 and loop.starts[steps] - loop.starts[steps - 1] <= sequence:
                steps -= 1
        indices(bounds)[chain] = sequence
    return bounds


cdef Product product_of_part(const StepLoop* loop, int index, ndarray weight) noexcept:
    cdef Part part = loop.parts[index]
    cdef ptrdiff_t itemsize = loop.kernels.itemsize
    cdef Product product = Product(
        m=0, n=loop.whole.hidden, k=part.size, a=NULL, a_row=0, a_column=1,
        b=data(weight) + part.start * stride(weight, 0) * itemsize, b_row=stride(weight, 0), b_column=stride(weight, 1),
        c=NULL, c_row=0, bias=NULL, accumulate=index > 0 or loop.factors == NULL,
    )
    if not loop.is_backward:
        product.n, product.k, product.b_row, product.b_column = product.k, product.n, product.b_column, product.b_row
        product.accumulate = part.offset == 0
        if index > 0 and not loop.whole.is_normalised:
            product.bias = loop.whole.vectors + (<ptrdiff_t>BIAS_HH * length(weight, 0) + part.start) * itemsize
    return product


cdef double cost_of_sweep(const StepLoop* loop, ndarray weight) noexcept:
    return (loop.whole.rows + 2.0 * loop.steps) * cnp.PyArray_SIZE(weight) / 16


cdef bint is_all_zero(const char* start, ptrdiff_t size) noexcept:
    return size == 0 or (start[0] == 0 and memcmp(start, start + 1, size - 1) == 0)


cdef list pack_weights(Job* job, ndarray weight):
    """Plan the recurrent products. Returns what owns their memory."""
    cdef const StepLoop* loop = job.loop
    cdef list matrices = []
    cdef int index
    for index in range(loop.part_count):
        job.products[index], job.packed[index] = product_of_part(loop, index, weight), NULL
        if loop.steps >= MIN_STEPS_TO_PACK:
            matrix = weight[loop.parts[index].start:loop.parts[index].start + loop.parts[index].size]
            matrices.append(packed(loop.kernels, matrix if loop.is_backward else matrix.T))
            job.packed[index] = data(matrices[index])
    return matrices


cdef list reserve_states(Job* job, const Chains* work, cnp.dtype dtype):
    """Room in each task for the rows of any. Returns what owns it."""
    cdef const StepLoop* loop = job.loop
    cdef ptrdiff_t task, rows = 0, chains = work.chains_per_task, itemsize = loop.kernels.itemsize
    for task in range(work.tasks):
        rows = max(rows, job.chains[(task + 1) * chains] - job.chains[task * chains])
    job.task_bytes = rows * loop.whole.hidden * itemsize + (GAP_BYTES if work.tasks > 1 else 0)
    cdef tuple shape = (work.tasks * job.task_bytes // itemsize,)
    h = empty(shape, dtype) if work.tasks > 1 else None
    c = empty(shape, dtype) if work.tasks > 1 and loop.whole.c != NULL else None
    masked_grads = empty(shape, dtype) if loop.is_backward and loop.factors != NULL else None
    job.h, job.c = loop.whole.h if h is None else data(h), loop.whole.c if c is None else data(c)
    job.masked_grads = data(masked_grads)
    return [h, c, masked_grads]


cdef ndarray run_by_sequence(const StepLoop* loop, ndarray weight, const Product* projection):
    cdef StepLoop own = loop[0]
    cdef Job job
    cdef double cost = cost_of_sweep(loop, weight)
    cdef ptrdiff_t batch = batch_of(loop), tasks = max(1, min(threads_for(cost), batch))
    cdef Chains work = Chains(&job, loop.steps, tasks, 1, take_up, put_down, step_forward)
    if tasks > 1 and loop.steps >= MIN_STEPS_TO_STEAL:
        work.chains_per_task = max(1, min(batch // (tasks * MIN_CHAIN_ROWS), <ptrdiff_t>MAX_CHAINS_PER_TASK))
    cdef ptrdiff_t chain, chain_count = tasks * work.chains_per_task, itemsize = loop.kernels.itemsize
    cdef ndarray chains = cut_into_chains(loop, chain_count), grads = None
    if projection != NULL:
        multiply(loop.kernels, projection)
    job.loop, job.chains = &own, indices(chains)
    _memory = pack_weights(&job, weight), reserve_states(&job, &work, weight.descr)
    job.starts_from_zero = not loop.is_backward and is_all_zero(loop.whole.h, batch * loop.whole.hidden * itemsize)
    job.grads_bytes = loop.vector_size * itemsize + (GAP_BYTES if tasks > 1 else 0)
    if loop.is_backward:
        work.advance, grads = step_backward, zeros((chain_count, job.grads_bytes // itemsize), weight.descr)
    own.whole.vector_grads = data(grads)
    run_tasks(start_chains, &work, 1, cost)
    for chain in range(1, chain_count if loop.is_backward else 0):
        loop.kernels.add(loop.vector_size, data(grads), data(grads), 1, data(grads) + chain * job.grads_bytes, 1)
    return grads
