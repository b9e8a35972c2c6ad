"""The step loops of a recurrent layer: at each step, a product with the recurrent weights and one cell kernel.

Sequences are packed: sorted longest first, with step t holding one row for each of the first `batch_sizes[t]`.
Each thread takes some sequences through all their steps, so threads never wait for each other between steps.
Where that would leave each with too few rows to be worth reading all the weights, they share each product instead.
"""
cimport numpy as cnp
from libc.stdint cimport int64_t

from pydl._core.cpu.blocks cimport LINE_BYTES, Lookahead, block_kernels, lookahead_of
from pydl._core.cpu.gemm cimport packed
from pydl._core.cpu.memory cimport data, empty, indices, length, new_indices, stride, zeros
from pydl._core.cpu.native cimport Product, pool_run
from pydl._core.cpu.products cimport multiply_here
from pydl._core.cpu.runtime cimport ceil_divide, run_tasks, threads_for

cnp.import_array()

cdef enum:
    MIN_ROWS_PER_THREAD = 4
    MIN_SLICE_BYTES = 96 << 10  # Of weights: reading less takes no longer than handing it to another thread.
    MIN_STEPS_TO_PACK = 3
    FETCHED_RUN = 512  # Bytes.


cdef struct Job:
    const Sweep* sweep
    ptrdiff_t steps, rows
    int64_t* batch_sizes
    int64_t* shares  # Task i takes the sequences [shares[i], shares[i + 1]).
    ptrdiff_t slices  # How many threads share a product. If several do, there is one task.
    ptrdiff_t grads_bytes  # From one task's vector gradients to the next's.
    char* masked_grads  # (batch, H)
    Product products[2]  # For each part, but without `m`, `a` and `c`.
    char* packed[2]


# The products of one task at one step.
cdef struct StepProducts:
    const Job* job
    Product products[2]
    bint is_mirrored
    Lookahead* ahead


cdef void multiply_slice(void* argument, ptrdiff_t index, void* scratch) noexcept nogil:
    """Odd steps take the columns in the opposite order, starting with the weights that are still in the cache."""
    cdef StepProducts* step = <StepProducts*>argument
    cdef const Kernels* kernels = step.job.sweep.kernels
    cdef ptrdiff_t itemsize = kernels.itemsize, width = max(256 // itemsize, 2 * kernels.tile_columns)
    cdef ptrdiff_t part, groups, first, stop, group, column
    cdef Product block
    for part in range(step.job.sweep.part_count):
        groups = ceil_divide(step.products[part].n, width)
        first, stop = groups * index // step.job.slices, groups * (index + 1) // step.job.slices
        for group in range(first, stop):
            block = step.products[part]
            column = width * (first + stop - 1 - group if step.is_mirrored else group)
            block.n = min(block.n - column, width if step.job.packed[part] != NULL else (stop - first) * width)
            block.b += column * block.b_column * itemsize
            block.c += column * itemsize
            if block.bias != NULL:
                block.bias += column * itemsize
            if step.job.packed[part] == NULL:
                multiply_here(kernels, &block, scratch)
                break
            block_kernels(kernels).multiply(&block, step.job.packed[part] + column * block.k * itemsize, step.ahead)


cdef void multiply_step(
    const Job* job, const CellStep* step, char* state, ptrdiff_t state_row, ptrdiff_t count, Lookahead* ahead,
    void* scratch,
) noexcept nogil:
    """Forward, from `state` to the records. Backward, the other way."""
    cdef StepProducts shared
    cdef Product* product
    cdef ptrdiff_t part
    cdef char* field
    shared.job, shared.ahead = job, ahead if job.slices == 1 else NULL
    shared.is_mirrored = count % 2 == 1 and job.packed[0] != NULL
    for part in range(job.sweep.part_count):
        field = step.records + job.sweep.parts[part].offset * job.sweep.kernels.itemsize
        product = &shared.products[part]
        product[0] = job.products[part]
        product.m = step.rows
        if job.sweep.is_backward:
            product.a, product.a_row, product.c, product.c_row = field, step.record.size, state, state_row
        else:
            product.a, product.a_row, product.c, product.c_row = state, state_row, field, step.record.size
    if job.slices == 1:
        multiply_slice(&shared, 0, scratch)
    else:
        pool_run(multiply_slice, &shared, job.slices)  # It cannot fail: this thread has its scratch memory.


cdef inline char* row_at(char* matrix, ptrdiff_t row, ptrdiff_t row_bytes) noexcept nogil:
    return NULL if matrix == NULL else matrix + row * row_bytes


cdef void run_steps(void* argument, ptrdiff_t task, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef const Sweep* sweep = job.sweep
    cdef const CellKernels* cells = cell_kernels(sweep.kernels)
    cdef CellStep step = sweep.whole
    cdef ptrdiff_t itemsize = sweep.kernels.itemsize, first = job.shares[task], hidden = step.hidden
    cdef ptrdiff_t state_bytes = hidden * itemsize, record_bytes = step.record.size * itemsize
    cdef ptrdiff_t count, time, row, next_row, edge = job.rows if sweep.descending else 0
    cdef char* factors = row_at(sweep.factors, first, state_bytes)
    cdef char* masked_grads = row_at(job.masked_grads, first, state_bytes)
    cdef Lookahead ahead
    step.h, step.c = row_at(step.h, first, state_bytes), row_at(step.c, first, state_bytes)
    step.vector_grads = row_at(step.vector_grads, task, job.grads_bytes)
    for count in range(job.steps):
        time = job.steps - 1 - count if sweep.descending else count
        if sweep.descending:
            edge -= job.batch_sizes[time]
            row, next_row = edge + first, edge + first - job.batch_sizes[max(time - 1, 0)]
        else:
            row, next_row = edge + first, edge + first + job.batch_sizes[time]
            edge += job.batch_sizes[time]
        step.rows = min(job.batch_sizes[time], job.shares[task + 1]) - first
        if step.rows <= 0:
            continue
        step.records = sweep.whole.records + row * record_bytes
        step.output = row_at(sweep.whole.output, row, step.output_row * itemsize)
        # A product fetches what the cell kernel after it will use, but for the gates that it adds to itself.
        if sweep.is_backward:
            ahead = lookahead_of(
                sweep.kernels, step.rows, hidden, sweep.whole.records + next_row * record_bytes,
                ceil_divide(step.rows * record_bytes, FETCHED_RUN), FETCHED_RUN, FETCHED_RUN,
            )
            cells.cells[sweep.cell].backward(&step)
            multiply_step(job, &step, step.h if factors == NULL else masked_grads, hidden, count, &ahead, scratch)
            if factors != NULL:
                cells.add_masked(&step, factors, masked_grads)
        else:
            ahead = lookahead_of(
                sweep.kernels, step.rows, step.joint, step.records + step.joint * itemsize, step.rows,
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


cdef ndarray share_sequences(ndarray batch_sizes, ptrdiff_t rows, ptrdiff_t tasks):
    """Cut the sequences into `tasks` runs with about equal numbers of rows."""
    cdef int64_t* sizes = indices(batch_sizes)
    cdef ndarray shares = new_indices(tasks + 1)
    cdef ptrdiff_t task, sequence = 0, steps = length(batch_sizes, 0), taken = 0
    indices(shares)[0] = 0
    for task in range(1, tasks + 1):
        # `steps` is the length of `sequence`, which goes to the side of the cut that holds most of it.
        while steps > 0 and (2 * taken + steps) * tasks <= 2 * rows * task:
            taken += steps
            sequence += 1
            while steps > 0 and sizes[steps - 1] <= sequence:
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


cdef ndarray run_sweep(const Sweep* sweep, ndarray batch_sizes, ndarray weight, ptrdiff_t vector_size):
    cdef Sweep own = sweep[0]
    cdef Job job
    job.sweep, job.steps, job.rows = &own, length(batch_sizes, 0), sweep.whole.rows
    job.batch_sizes = indices(batch_sizes)
    cdef ptrdiff_t batch = job.batch_sizes[0] if job.steps else 0, itemsize = sweep.kernels.itemsize
    cdef double cost = (job.rows + 2.0 * job.steps) * cnp.PyArray_SIZE(weight) / 16
    cdef ptrdiff_t threads = threads_for(cost), tasks = max(1, min(threads, batch))
    job.slices = min(threads, cnp.PyArray_NBYTES(weight) // MIN_SLICE_BYTES)
    cdef ptrdiff_t enough_rows = MIN_ROWS_PER_THREAD * threads
    if job.steps < MIN_STEPS_TO_PACK:  # Each task would also pack all the weights, at each step.
        enough_rows = max(enough_rows, sweep.whole.hidden // 2)
    if job.slices >= max(2, tasks) and job.rows < enough_rows * job.steps:
        tasks = 1
    else:
        job.slices = 1

    cdef ndarray matrix, shares = share_sequences(batch_sizes, job.rows, tasks), masked_grads = None, grads = None
    cdef list matrices = []
    cdef int index
    for index in range(sweep.part_count):
        job.products[index], job.packed[index] = product_of_part(sweep, index, weight), NULL
        if job.steps >= MIN_STEPS_TO_PACK:
            matrix = weight[sweep.parts[index].start:sweep.parts[index].start + sweep.parts[index].size]
            matrices.append(packed(sweep.kernels, matrix if sweep.is_backward else matrix.T))
            job.packed[index] = data(matrices[index])
    job.grads_bytes = vector_size * itemsize + LINE_BYTES  # No two tasks write to one line.
    if sweep.is_backward:
        grads = zeros((tasks, job.grads_bytes // itemsize), weight.dtype)
        masked_grads = None if sweep.factors == NULL else empty((batch, sweep.whole.hidden), weight.dtype)
    job.shares, job.masked_grads, own.whole.vector_grads = indices(shares), data(masked_grads), data(grads)
    run_tasks(run_steps, &job, tasks, cost)
    for index in range(1, tasks if sweep.is_backward else 0):
        sweep.kernels.add(vector_size, data(grads), data(grads), 1, data(grads) + index * job.grads_bytes, 1)
    return grads
