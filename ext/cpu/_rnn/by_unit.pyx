"""The step loops of a recurrent layer with few sequences, shared among threads by hidden units.

A group is a run of the units. Its thread reads only that part of the weights, but meets the others at every step.
"""
cimport numpy as cnp
from libc.string cimport memcpy

from pydl._core.cpu._gemm.blocks cimport LINE_BYTES, block_kernels, fetch_to_read, fetch_to_write
from pydl._core.cpu._gemm.parallel cimport multiply
from pydl._core.cpu._gemm.serial cimport block_of, multiply_here
from pydl._core.cpu._rnn.by_sequence cimport (
    MIN_STEPS_TO_PACK, CellKernels, CellStep, batch_of, cell_kernels, connect, cost_of_sweep, product_of_part, step_at,
)
from pydl._core.cpu._runtime.native cimport Kernels, Product, packed_bytes
from pydl._core.cpu._runtime.runtime cimport ceil_divide, check_status, threads_for
from pydl._core.cpu.memory cimport data, empty, zeros

import numpy

cnp.import_array()


cdef extern from "threads/lockstep.h" nogil:
    ctypedef void (*Round)(void* job, ptrdiff_t round, ptrdiff_t group, void* scratch) noexcept nogil
    int run_in_lockstep(Round work, void* job, ptrdiff_t rounds, ptrdiff_t groups)


cdef enum:
    MIN_ROWS_PER_THREAD = 4  # With fewer sequences, a thread does too little to be worth reading all the weights.
    MIN_GROUP_BYTES = 96 << 10  # Of weights: reading less takes no longer than meeting the other threads.
    MIN_GROUP_UNITS = 16
    PAGE_BYTES = 4096  # A prefetcher strays no further. Closer than this, two groups would take each other's lines.
    MAX_GATES = 4

cdef cnp.dtype BYTE = numpy.dtype(numpy.uint8)


cdef struct UnitGroup:
    ptrdiff_t first, units
    StepLoop loop  # If the groups are apart, that of a layer with only these units, in memory of its own.
    int product_count  # One for each gate, or in backward for each part.
    Product products[MAX_GATES]
    ptrdiff_t fields[MAX_GATES]
    char* packed[MAX_GATES]
    ptrdiff_t widths[MAX_GATES]  # `units`, unless a product takes in those after it, whose widths are then 0.


cdef struct Job:
    const StepLoop* loop
    const CellKernels* cells
    const Product* projection
    const UnitGroup* groups
    # Two of (batch, H). Groups that are apart pass h through them in turn. Backward uses one for masked h's gradient.
    char* states[2]


cdef ptrdiff_t unit_groups_for(const StepLoop* loop, ndarray weight) noexcept:
    cdef ptrdiff_t threads = threads_for(cost_of_sweep(loop, weight)), enough_rows = MIN_ROWS_PER_THREAD * threads
    cdef ptrdiff_t size = cnp.PyArray_NBYTES(weight)
    cdef ptrdiff_t groups = min(threads, size // MIN_GROUP_BYTES, loop.whole.hidden // MIN_GROUP_UNITS)
    if loop.steps < MIN_STEPS_TO_PACK:  # By sequences, each thread would pack all the weights at each step.
        enough_rows = max(enough_rows, loop.whole.hidden // 2)
    if groups < max(2, min(threads, batch_of(loop))) or loop.whole.rows >= enough_rows * loop.steps:
        return 0
    return groups


cdef void multiply_group(
    const UnitGroup* group, const CellStep* step, ptrdiff_t count, char* state, ptrdiff_t state_row, void* scratch
) noexcept nogil:
    """Odd steps take the weights in the opposite order, starting with those that are still in the cache."""
    cdef const StepLoop* loop = &group.loop
    cdef const Kernels* kernels = loop.kernels
    cdef ptrdiff_t turn, index
    cdef Product product
    state += group.first * kernels.itemsize if loop.is_backward else 0
    if count == 0 and group.packed[0] != NULL:
        for index in range(group.product_count):
            kernels.pack_b(&group.products[index], group.packed[index])
    for turn in range(group.product_count):
        index = group.product_count - 1 - turn if count % 2 == 1 and not loop.is_backward else turn
        if group.widths[index] == 0:
            continue
        product = connect(loop, group.products[index], step, group.fields[index], state, state_row)
        product.n = group.widths[index]
        if group.packed[index] == NULL:
            multiply_here(kernels, &product, scratch)
        elif count % 2 == 1:
            block_kernels(kernels).multiply_backwards(&product, group.packed[index])
        else:
            kernels.multiply(&product, group.packed[index])


cdef void exchange(const UnitGroup* group, char* own, char* shared, ptrdiff_t rows, ptrdiff_t pitch,
                   bint out) noexcept nogil:
    """Copy a group's (rows, units) out to its columns of `shared`, or in from them."""
    cdef ptrdiff_t row, itemsize = group.loop.kernels.itemsize, size = group.units * itemsize
    for row in range(rows if shared != NULL else 0):
        theirs = shared + (row * pitch + group.first) * itemsize
        memcpy(theirs if out else own + row * size, own + row * size if out else theirs, size)


cdef void project(const UnitGroup* group, const Product* whole, ptrdiff_t hidden, void* scratch) noexcept nogil:
    cdef ptrdiff_t gate, itemsize = group.loop.kernels.itemsize
    cdef Product block
    for gate in range(group.product_count):
        block = block_of(whole, itemsize, 0, whole.m, gate * hidden + group.first, group.units)
        block.c, block.c_row = group.loop.whole.records + gate * group.units * itemsize, group.loop.whole.record.size
        multiply_here(group.loop.kernels, &block, scratch)


cdef void step_apart(void* argument, ptrdiff_t count, ptrdiff_t index, void* scratch) noexcept nogil:
    """Each group does all the work of its own units, and nothing but h passes between them."""
    cdef const Job* job = <Job*>argument
    cdef const UnitGroup* group = &job.groups[index]
    cdef const CellStep* whole = &job.loop.whole
    cdef const CellStep* own = &group.loop.whole
    cdef ptrdiff_t row, hidden = whole.hidden, batch = batch_of(job.loop), itemsize = job.loop.kernels.itemsize
    cdef CellStep step = step_at(&group.loop, count, 0, batch)
    if count == 0:
        exchange(group, own.h, whole.h, batch, hidden, False)
        exchange(group, own.c, whole.c, batch, hidden, False)
        project(group, job.projection, hidden, scratch)
    cdef char* before = job.states[count % 2]
    cdef char* after = job.states[1 - count % 2]
    if step.rows * hidden * itemsize <= PAGE_BYTES:  # A larger step is long enough to hide the wait.
        fetch_to_read(before, step.rows * hidden * itemsize)
        for row in range(step.rows):
            fetch_to_write(after + (row * hidden + group.first) * itemsize, group.units * itemsize)
    multiply_group(group, &step, count, before, hidden, scratch)
    job.cells.cells[job.loop.cell].forward(&step)
    exchange(group, own.h, after, step.rows, hidden, True)
    if count == job.loop.steps - 1:
        exchange(group, own.output, whole.output, whole.rows, whole.output_row, True)
        exchange(group, own.h, whole.h, batch, hidden, True)
        exchange(group, own.c, whole.c, batch, hidden, True)


cdef void between_products(const Job* job, ptrdiff_t count) noexcept nogil:
    """All that follows the product of step `count` - 1 and precedes that of step `count`."""
    cdef const StepLoop* loop = job.loop
    cdef CellStep step
    if count > 0:
        step = step_at(loop, count - 1, 0, batch_of(loop))
        if not loop.is_backward:
            job.cells.cells[loop.cell].forward(&step)
        elif loop.factors != NULL:
            job.cells.add_masked(&step, loop.factors, job.states[0])
    if count < loop.steps:
        step = step_at(loop, count, 0, batch_of(loop))
        if loop.is_backward:
            job.cells.cells[loop.cell].backward(&step)
        elif loop.factors != NULL:
            job.cells.mask_state(&step, loop.factors)


cdef void half_step(void* argument, ptrdiff_t round, ptrdiff_t index, void* scratch) noexcept nogil:
    """The groups share the records and the products, and the first does the rest."""
    cdef const Job* job = <Job*>argument
    cdef const StepLoop* loop = job.loop
    cdef ptrdiff_t count = round // 2
    if round % 2 == 0:
        if index == 0:
            between_products(job, count)
        return
    cdef CellStep step = step_at(loop, count, 0, batch_of(loop))
    if loop.factors == NULL or loop.is_backward:
        state = step.h if loop.factors == NULL else job.states[0]
        multiply_group(&job.groups[index], &step, count, state, step.hidden, scratch)
    else:
        state = step.records + step.record.h_masked * loop.kernels.itemsize
        multiply_group(&job.groups[index], &step, count, state, step.record.size, scratch)


cdef char* reserve(list arrays, ptrdiff_t size) except NULL:
    arrays.append(empty((size + <ptrdiff_t>PAGE_BYTES,), BYTE))
    return data(arrays[-1])


cdef int plan_products(UnitGroup* group, ndarray weight, list arrays) except -1:
    cdef const StepLoop* loop = &group.loop
    cdef ptrdiff_t part, gate, at = 0, hidden = loop.whole.hidden, itemsize = loop.kernels.itemsize
    cdef ptrdiff_t panel = loop.kernels.tile_columns, columns = ceil_divide(group.units, panel) * panel
    cdef char* packed = NULL
    if loop.steps >= MIN_STEPS_TO_PACK:
        packed = reserve(arrays, cnp.PyArray_DIM(weight, 0) * columns * itemsize)
    cdef Product product
    for part in range(loop.part_count):
        product = product_of_part(loop, part, weight)
        product.a = product.c = product.b  # Until each step connects them: a null pointer must not be offset.
        for gate in range(product.n // hidden):
            group.products[at] = block_of(&product, itemsize, 0, 0, gate * hidden + group.first, group.units)
            group.fields[at] = loop.parts[part].offset + (0 if loop.is_backward else gate * hidden + group.first)
            group.packed[at], group.widths[at], at = packed, group.units, at + 1
            packed = NULL if packed == NULL else packed + columns * packed_bytes(loop.kernels, product.k)
    group.product_count = at
    return 0


cdef int set_apart(UnitGroup* group, list arrays) except -1:
    cdef CellStep* own = &group.loop.whole
    cdef ptrdiff_t gate, gates = group.product_count, units = group.units, size = units * group.loop.kernels.itemsize
    for gate in range(gates):  # A product that is not joint goes to `memory`, which follows the gates.
        group.fields[gate] = (gate if gate * own.hidden < own.joint else gates) * units
    if group.packed[0] != NULL and units % group.loop.kernels.tile_columns == 0:  # The gates' panels leave no gaps.
        for gate in range(1, own.joint // own.hidden):
            group.widths[0], group.widths[gate] = group.widths[0] + units, 0
    own.hidden, own.joint, own.output_row = units, own.joint // own.hidden * units, units
    own.record.memory, own.record.h_before, own.record.size = gates * units, (gates + 1) * units, (gates + 2) * units
    own.records = reserve(arrays, ((gates + 3) * own.rows + 2 * batch_of(&group.loop)) * size)
    own.output = own.records + (gates + 2) * own.rows * size
    own.h = own.output + own.rows * size
    own.c = own.h + batch_of(&group.loop) * size
    return 0


cdef inline ptrdiff_t first_unit(const StepLoop* loop, ptrdiff_t group, ptrdiff_t groups) noexcept:
    cdef ptrdiff_t line = LINE_BYTES // loop.kernels.itemsize, hidden = loop.whole.hidden
    return hidden if group == groups else min((hidden * group // groups + line // 2) // line * line, hidden)


cdef ndarray run_by_unit(const StepLoop* loop, ndarray weight, const Product* projection, ptrdiff_t count):
    cdef StepLoop shared = loop[0]
    cdef ndarray grads = zeros((1, loop.vector_size), weight.dtype) if loop.is_backward else None
    shared.whole.vector_grads = data(grads)
    cdef bint has_options = loop.whole.is_normalised or loop.whole.has_peepholes or loop.factors != NULL
    cdef bint are_apart = not loop.keeps and not has_options
    cdef list arrays = []
    cdef ptrdiff_t index, status, state_bytes = batch_of(loop) * loop.whole.hidden * loop.kernels.itemsize
    cdef UnitGroup* groups = <UnitGroup*>reserve(arrays, count * sizeof(UnitGroup))
    for index in range(count):
        groups[index].loop, groups[index].first = shared, first_unit(loop, index, count)
        groups[index].units = first_unit(loop, index + 1, count) - groups[index].first
        plan_products(&groups[index], weight, arrays)
        if are_apart:
            set_apart(&groups[index], arrays)
    cdef Job job
    job.loop, job.cells, job.projection, job.groups = &shared, cell_kernels(loop.kernels), projection, groups
    for index in range(2):  # In reverse, a sequence may start at an odd step or an even one.
        job.states[index] = reserve(arrays, state_bytes)
        memcpy(job.states[index], loop.whole.h, state_bytes)
    if projection != NULL and not are_apart:
        multiply(loop.kernels, projection)
    with nogil:
        if are_apart:
            status = run_in_lockstep(step_apart, &job, loop.steps, count)
        else:
            status = run_in_lockstep(half_step, &job, 2 * loop.steps + 1, count)
    check_status(status)
    return grads
