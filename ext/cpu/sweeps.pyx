"""The step loops of a recurrent layer: at each step, a product with the recurrent weights and one cell kernel.

Sequences are packed: sorted longest first, with each step holding one row for each that is still running.
Each thread takes some sequences through all their steps, so threads never wait for each other between steps.
"""
cimport numpy as cnp
from libc.string cimport memcmp, memcpy

from pydl._core.cpu.blocks cimport Lookahead, block_kernels, lookahead_of
from pydl._core.cpu.gemm cimport packed
from pydl._core.cpu.grids cimport multiply
from pydl._core.cpu.memory cimport data, empty, indices, length, new_indices, stride, zeros
from pydl._core.cpu.products cimport block_of, multiply_here
from pydl._core.cpu.runtime cimport ceil_divide, run_tasks, threads_for

cnp.import_array()

cdef enum:
    FETCHED_RUN = 512  # Bytes.
    # Between what two tasks write at every step. A processor prefetches far past the end of its own rows.
    GAP_BYTES = 4096


cdef struct Job:
    const Sweep* sweep
    int64_t* shares  # Task i takes the sequences [shares[i], shares[i + 1]).
    ptrdiff_t grads_bytes  # From one task's vector gradients to the next's.
    # (batch, H), with a gap after each task's rows. The first two stand in for the sweep's own while it runs.
    char* h
    char* c
    char* masked_grads
    Product products[2]  # For each part.
    char* packed[2]
    bint starts_from_zero  # Then the first step's product has no terms.


cdef void multiply_step(
    const Job* job, const CellStep* step, char* state, ptrdiff_t state_row, ptrdiff_t count, Lookahead* ahead,
    void* scratch,
) noexcept nogil:
    """Odd steps take the columns in the opposite order, starting with the weights that are still in the cache."""
    cdef const Kernels* kernels = job.sweep.kernels
    cdef ptrdiff_t part, groups, group, column, width = columns_per_group(kernels)
    cdef Product product, block
    for part in range(job.sweep.part_count):
        product = connect(job.sweep, job.products[part], step, job.sweep.parts[part].offset, state, state_row)
        if job.packed[part] == NULL:
            multiply_here(kernels, &product, scratch)
            continue
        if count == 0 and job.starts_from_zero:
            product.k = 0
        groups = ceil_divide(product.n, width)
        for group in range(groups):
            column = width * (groups - 1 - group if count % 2 == 1 else group)
            block = block_of(&product, kernels.itemsize, 0, product.m, column, width)
            block_kernels(kernels).multiply(&block, job.packed[part] + column * block.k * kernels.itemsize, ahead)


cdef void run_steps(const Job* job, const Sweep* sweep, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef const CellKernels* cells = cell_kernels(sweep.kernels)
    cdef ptrdiff_t count, first = job.shares[task], stop = job.shares[task + 1]
    cdef ptrdiff_t itemsize = sweep.kernels.itemsize, hidden = sweep.whole.hidden
    cdef ptrdiff_t record_bytes = sweep.whole.record.size * itemsize
    cdef char* factors = row_at(sweep.factors, first, hidden * itemsize)
    cdef char* masked_grads = row_at(row_at(job.masked_grads, task, GAP_BYTES), first, hidden * itemsize)
    cdef CellStep step, following
    cdef Lookahead ahead
    for count in range(sweep.steps):
        step = step_at(sweep, count, first, stop)
        if step.rows <= 0:
            continue
        # A product fetches what the cell kernel after it will use, but for the gates that it adds to itself.
        if sweep.is_backward:
            step.vector_grads += task * job.grads_bytes
            following = step_at(sweep, min(count + 1, sweep.steps - 1), first, stop)
            ahead = lookahead_of(
                sweep.kernels, step.rows, hidden, step.joint, following.records,
                ceil_divide(following.rows * record_bytes, FETCHED_RUN), FETCHED_RUN, FETCHED_RUN,
            )
            cells.cells[sweep.cell].backward(&step)
            multiply_step(job, &step, step.h if factors == NULL else masked_grads, hidden, count, &ahead, scratch)
            if factors != NULL:
                cells.add_masked(&step, factors, masked_grads)
        else:
            ahead = lookahead_of(
                sweep.kernels, step.rows, step.joint, hidden, step.records + step.joint * itemsize, step.rows,
                record_bytes - step.joint * itemsize, record_bytes,
            )
            if factors == NULL:
                multiply_step(job, &step, step.h, hidden, count, &ahead, scratch)
            else:
                cells.mask_state(&step, factors)
                multiply_step(
                    job, &step, step.records + step.record.h_masked * itemsize, step.record.size, count, &ahead, scratch
                )
            cells.cells[sweep.cell].forward(&step)


cdef inline void copy_rows(const Job* job, ptrdiff_t task, char* target, const char* source) noexcept nogil:
    cdef ptrdiff_t row_bytes = job.sweep.whole.hidden * job.sweep.kernels.itemsize, start = job.shares[task] * row_bytes
    if target != source:
        memcpy(target + start, source + start, job.shares[task + 1] * row_bytes - start)


cdef void run_share(void* argument, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef Sweep own = job.sweep[0]
    own.whole.h, own.whole.c = row_at(job.h, task, GAP_BYTES), row_at(job.c, task, GAP_BYTES)
    copy_rows(job, task, own.whole.h, job.sweep.whole.h)
    copy_rows(job, task, own.whole.c, job.sweep.whole.c)
    run_steps(job, &own, task, scratch)
    copy_rows(job, task, job.sweep.whole.h, own.whole.h)
    copy_rows(job, task, job.sweep.whole.c, own.whole.c)


cdef ndarray share_sequences(const Sweep* sweep, ptrdiff_t tasks):
    """Cut the sequences into `tasks` runs with about equal numbers of rows."""
    cdef ndarray shares = new_indices(tasks + 1)
    cdef ptrdiff_t task, sequence = 0, steps = sweep.steps, taken = 0
    indices(shares)[0] = 0
    for task in range(1, tasks + 1):
        # `steps` is the length of `sequence`, which goes to the side of the cut that holds most of it.
        while steps > 0 and (2 * taken + steps) * tasks <= 2 * sweep.whole.rows * task:
            taken += steps
            sequence += 1
            while steps > 0 and sweep.starts[steps] - sweep.starts[steps - 1] <= sequence:
                steps -= 1
        indices(shares)[task] = sequence
    return shares


cdef Product product_of_part(const Sweep* sweep, int index, ndarray weight) noexcept:
    cdef Part part = sweep.parts[index]
    cdef ptrdiff_t itemsize = sweep.kernels.itemsize
    cdef Product product = Product(
        m=0, n=sweep.whole.hidden, k=part.size, a=NULL, a_row=0, a_column=1,
        b=data(weight) + part.start * stride(weight, 0) * itemsize, b_row=stride(weight, 0), b_column=stride(weight, 1),
        c=NULL, c_row=0, bias=NULL, accumulate=index > 0 or sweep.factors == NULL,
    )
    if not sweep.is_backward:
        product.n, product.k, product.b_row, product.b_column = product.k, product.n, product.b_column, product.b_row
        product.accumulate = part.offset == 0
        if index > 0 and not sweep.whole.is_normalised:
            product.bias = sweep.whole.vectors + (<ptrdiff_t>BIAS_HH * length(weight, 0) + part.start) * itemsize
    return product


cdef double cost_of_sweep(const Sweep* sweep, ndarray weight) noexcept:
    return (sweep.whole.rows + 2.0 * sweep.steps) * cnp.PyArray_SIZE(weight) / 16


cdef bint is_all_zero(const char* start, ptrdiff_t size) noexcept:
    return size == 0 or (start[0] == 0 and memcmp(start, start + 1, size - 1) == 0)


cdef ndarray run_sweep(const Sweep* sweep, ndarray weight, const Product* projection):
    cdef Sweep own = sweep[0]
    cdef Job job
    cdef double cost = cost_of_sweep(sweep, weight)
    cdef ptrdiff_t batch = batch_of(sweep), tasks = max(1, min(threads_for(cost), batch))
    cdef ndarray matrix, shares = share_sequences(sweep, tasks), masked_grads = None, grads = None, h, c
    cdef list matrices = []
    cdef int index
    if projection != NULL:
        multiply(sweep.kernels, projection)
    for index in range(sweep.part_count):
        job.products[index], job.packed[index] = product_of_part(sweep, index, weight), NULL
        if sweep.steps >= MIN_STEPS_TO_PACK:
            matrix = weight[sweep.parts[index].start:sweep.parts[index].start + sweep.parts[index].size]
            matrices.append(packed(sweep.kernels, matrix if sweep.is_backward else matrix.T))
            job.packed[index] = data(matrices[index])
    cdef ptrdiff_t state_bytes = batch * sweep.whole.hidden * sweep.kernels.itemsize
    cdef ptrdiff_t gap = GAP_BYTES if tasks > 1 else 0
    cdef tuple gapped = ((state_bytes + (tasks - 1) * gap) // sweep.kernels.itemsize,)
    job.h, job.c = sweep.whole.h, sweep.whole.c
    if tasks > 1:
        h, c = empty(gapped, weight.dtype), None if job.c == NULL else empty(gapped, weight.dtype)
        job.h, job.c = data(h), data(c)
    job.starts_from_zero = not sweep.is_backward and is_all_zero(sweep.whole.h, state_bytes)
    job.grads_bytes = sweep.vector_size * sweep.kernels.itemsize + gap
    if sweep.is_backward:
        grads = zeros((tasks, job.grads_bytes // sweep.kernels.itemsize), weight.dtype)
        masked_grads = None if sweep.factors == NULL else empty(gapped, weight.dtype)
    job.sweep, job.shares, job.masked_grads = &own, indices(shares), data(masked_grads)
    own.whole.vector_grads = data(grads)
    run_tasks(run_share, &job, tasks, cost)
    for index in range(1, tasks if sweep.is_backward else 0):
        sweep.kernels.add(sweep.vector_size, data(grads), data(grads), 1, data(grads) + index * job.grads_bytes, 1)
    return grads
