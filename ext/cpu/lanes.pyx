"""The step loops of a recurrent layer with few sequences, shared among threads by hidden units.

A lane is a run of the units. Its thread reads only that part of the weights, but meets the others at every step.
"""
cimport numpy as cnp
from libc.string cimport memcpy

from pydl._core.cpu.blocks cimport LINE_BYTES, block_kernels, fetch_to_read, fetch_to_write
from pydl._core.cpu.grids cimport multiply
from pydl._core.cpu.memory cimport data, empty, zeros
from pydl._core.cpu.native cimport Kernels, Product
from pydl._core.cpu.products cimport block_of, multiply_here
from pydl._core.cpu.runtime cimport ceil_divide, check_status, threads_for
from pydl._core.cpu.sweeps cimport (
    MIN_STEPS_TO_PACK, CellKernels, CellStep, batch_of, cell_kernels, connect, cost_of_sweep, product_of_part, step_at,
)

import numpy

cnp.import_array()


cdef extern from "lockstep.h" nogil:
    ctypedef void (*Round)(void* job, ptrdiff_t round, ptrdiff_t lane, void* scratch) noexcept nogil
    int run_in_lockstep(Round work, void* job, ptrdiff_t rounds, ptrdiff_t lanes)


cdef enum:
    MIN_ROWS_PER_THREAD = 4  # With fewer sequences, a thread does too little to be worth reading all the weights.
    MIN_LANE_BYTES = 96 << 10  # Of weights: reading less takes no longer than meeting the other threads.
    MIN_LANE_UNITS = 16
    PAGE_BYTES = 4096  # A prefetcher strays no further. Closer than this, two lanes would take each other's lines.
    MAX_GATES = 4

cdef cnp.dtype BYTE = numpy.dtype(numpy.uint8)


cdef struct Lane:
    ptrdiff_t first, units
    Sweep sweep  # If the lanes are apart, that of a layer with only these units, in memory of its own.
    int product_count  # One for each gate, or in backward for each part.
    Product products[MAX_GATES]
    ptrdiff_t fields[MAX_GATES]
    char* packed[MAX_GATES]
    ptrdiff_t widths[MAX_GATES]  # `units`, unless a product takes in those after it, whose widths are then 0.


cdef struct Job:
    const Sweep* sweep
    const CellKernels* cells
    const Product* projection
    const Lane* lanes
    # Two of (batch, H). Lanes that are apart pass h through them in turn. Backward puts the masked h's gradient in one.
    char* states[2]


cdef ptrdiff_t lanes_for(const Sweep* sweep, ndarray weight) noexcept:
    cdef ptrdiff_t threads = threads_for(cost_of_sweep(sweep, weight)), enough_rows = MIN_ROWS_PER_THREAD * threads
    cdef ptrdiff_t size = cnp.PyArray_NBYTES(weight)
    cdef ptrdiff_t lanes = min(threads, size // MIN_LANE_BYTES, sweep.whole.hidden // MIN_LANE_UNITS)
    if sweep.steps < MIN_STEPS_TO_PACK:  # By sequences, each thread would pack all the weights at each step.
        enough_rows = max(enough_rows, sweep.whole.hidden // 2)
    if lanes < max(2, min(threads, batch_of(sweep))) or sweep.whole.rows >= enough_rows * sweep.steps:
        return 0
    return lanes


cdef void multiply_lane(
    const Lane* lane, const CellStep* step, ptrdiff_t count, char* state, ptrdiff_t state_row, void* scratch
) noexcept nogil:
    """Odd steps take the weights in the opposite order, starting with those that are still in the cache."""
    cdef const Sweep* sweep = &lane.sweep
    cdef const Kernels* kernels = sweep.kernels
    cdef ptrdiff_t turn, index
    cdef Product product
    state += lane.first * kernels.itemsize if sweep.is_backward else 0
    if count == 0 and lane.packed[0] != NULL:
        for index in range(lane.product_count):
            kernels.pack_b(&lane.products[index], lane.packed[index])
    for turn in range(lane.product_count):
        index = lane.product_count - 1 - turn if count % 2 == 1 and not sweep.is_backward else turn
        if lane.widths[index] == 0:
            continue
        product = connect(sweep, lane.products[index], step, lane.fields[index], state, state_row)
        product.n = lane.widths[index]
        if lane.packed[index] == NULL:
            multiply_here(kernels, &product, scratch)
        elif count % 2 == 1:
            block_kernels(kernels).multiply_backwards(&product, lane.packed[index])
        else:
            kernels.multiply(&product, lane.packed[index])


cdef void exchange(const Lane* lane, char* own, char* shared, ptrdiff_t rows, ptrdiff_t pitch, bint out) noexcept nogil:
    """Copy a lane's (rows, units) out to its columns of `shared`, or in from them."""
    cdef ptrdiff_t row, itemsize = lane.sweep.kernels.itemsize, size = lane.units * itemsize
    for row in range(rows if shared != NULL else 0):
        theirs = shared + (row * pitch + lane.first) * itemsize
        memcpy(theirs if out else own + row * size, own + row * size if out else theirs, size)


cdef void project(const Lane* lane, const Product* whole, ptrdiff_t hidden, void* scratch) noexcept nogil:
    cdef ptrdiff_t gate, itemsize = lane.sweep.kernels.itemsize
    cdef Product block
    for gate in range(lane.product_count):
        block = block_of(whole, itemsize, 0, whole.m, gate * hidden + lane.first, lane.units)
        block.c, block.c_row = lane.sweep.whole.records + gate * lane.units * itemsize, lane.sweep.whole.record.size
        multiply_here(lane.sweep.kernels, &block, scratch)


cdef void step_apart(void* argument, ptrdiff_t count, ptrdiff_t index, void* scratch) noexcept nogil:
    """Each lane does all the work of its own units, and nothing but h passes between them."""
    cdef const Job* job = <Job*>argument
    cdef const Lane* lane = &job.lanes[index]
    cdef const CellStep* whole = &job.sweep.whole
    cdef const CellStep* own = &lane.sweep.whole
    cdef ptrdiff_t row, hidden = whole.hidden, batch = batch_of(job.sweep), itemsize = job.sweep.kernels.itemsize
    cdef CellStep step = step_at(&lane.sweep, count, 0, batch)
    if count == 0:
        exchange(lane, own.h, whole.h, batch, hidden, False)
        exchange(lane, own.c, whole.c, batch, hidden, False)
        project(lane, job.projection, hidden, scratch)
    cdef char* before = job.states[count % 2]
    cdef char* after = job.states[1 - count % 2]
    if step.rows * hidden * itemsize <= PAGE_BYTES:  # A larger step is long enough to hide the wait.
        fetch_to_read(before, step.rows * hidden * itemsize)
        for row in range(step.rows):
            fetch_to_write(after + (row * hidden + lane.first) * itemsize, lane.units * itemsize)
    multiply_lane(lane, &step, count, before, hidden, scratch)
    job.cells.cells[job.sweep.cell].forward(&step)
    exchange(lane, own.h, after, step.rows, hidden, True)
    if count == job.sweep.steps - 1:
        exchange(lane, own.output, whole.output, whole.rows, whole.output_row, True)
        exchange(lane, own.h, whole.h, batch, hidden, True)
        exchange(lane, own.c, whole.c, batch, hidden, True)


cdef void between_products(const Job* job, ptrdiff_t count) noexcept nogil:
    """All that follows the product of step `count` - 1 and precedes that of step `count`."""
    cdef const Sweep* sweep = job.sweep
    cdef CellStep step
    if count > 0:
        step = step_at(sweep, count - 1, 0, batch_of(sweep))
        if not sweep.is_backward:
            job.cells.cells[sweep.cell].forward(&step)
        elif sweep.factors != NULL:
            job.cells.add_masked(&step, sweep.factors, job.states[0])
    if count < sweep.steps:
        step = step_at(sweep, count, 0, batch_of(sweep))
        if sweep.is_backward:
            job.cells.cells[sweep.cell].backward(&step)
        elif sweep.factors != NULL:
            job.cells.mask_state(&step, sweep.factors)


cdef void half_step(void* argument, ptrdiff_t round, ptrdiff_t index, void* scratch) noexcept nogil:
    """The lanes share the records and the products, and the first does the rest."""
    cdef const Job* job = <Job*>argument
    cdef const Sweep* sweep = job.sweep
    cdef ptrdiff_t count = round // 2
    if round % 2 == 0:
        if index == 0:
            between_products(job, count)
        return
    cdef CellStep step = step_at(sweep, count, 0, batch_of(sweep))
    if sweep.factors == NULL or sweep.is_backward:
        state = step.h if sweep.factors == NULL else job.states[0]
        multiply_lane(&job.lanes[index], &step, count, state, step.hidden, scratch)
    else:
        state = step.records + step.record.h_masked * sweep.kernels.itemsize
        multiply_lane(&job.lanes[index], &step, count, state, step.record.size, scratch)


cdef char* reserve(list arrays, ptrdiff_t size) except NULL:
    arrays.append(empty((size + <ptrdiff_t>PAGE_BYTES,), BYTE))
    return data(arrays[-1])


cdef int plan_products(Lane* lane, ndarray weight, list arrays) except -1:
    cdef const Sweep* sweep = &lane.sweep
    cdef ptrdiff_t part, gate, at = 0, hidden = sweep.whole.hidden, itemsize = sweep.kernels.itemsize
    cdef ptrdiff_t panel = sweep.kernels.tile_columns, row_bytes = ceil_divide(lane.units, panel) * panel * itemsize
    cdef char* packed = NULL
    if sweep.steps >= MIN_STEPS_TO_PACK:
        packed = reserve(arrays, cnp.PyArray_DIM(weight, 0) * row_bytes)
    cdef Product product
    for part in range(sweep.part_count):
        product = product_of_part(sweep, part, weight)
        product.a = product.c = product.b  # Until each step connects them: a null pointer must not be offset.
        for gate in range(product.n // hidden):
            lane.products[at] = block_of(&product, itemsize, 0, 0, gate * hidden + lane.first, lane.units)
            lane.fields[at] = sweep.parts[part].offset + (0 if sweep.is_backward else gate * hidden + lane.first)
            lane.packed[at], lane.widths[at], at = packed, lane.units, at + 1
            packed = NULL if packed == NULL else packed + product.k * row_bytes
    lane.product_count = at
    return 0


cdef int set_apart(Lane* lane, list arrays) except -1:
    cdef CellStep* own = &lane.sweep.whole
    cdef ptrdiff_t gate, gates = lane.product_count, units = lane.units, size = units * lane.sweep.kernels.itemsize
    for gate in range(gates):  # A product that is not joint goes to `memory`, which follows the gates.
        lane.fields[gate] = (gate if gate * own.hidden < own.joint else gates) * units
    if lane.packed[0] != NULL and units % lane.sweep.kernels.tile_columns == 0:  # The gates' panels leave no gaps.
        for gate in range(1, own.joint // own.hidden):
            lane.widths[0], lane.widths[gate] = lane.widths[0] + units, 0
    own.hidden, own.joint, own.output_row = units, own.joint // own.hidden * units, units
    own.record.memory, own.record.h_before, own.record.size = gates * units, (gates + 1) * units, (gates + 2) * units
    own.records = reserve(arrays, ((gates + 3) * own.rows + 2 * batch_of(&lane.sweep)) * size)
    own.output = own.records + (gates + 2) * own.rows * size
    own.h = own.output + own.rows * size
    own.c = own.h + batch_of(&lane.sweep) * size
    return 0


cdef inline ptrdiff_t first_unit(const Sweep* sweep, ptrdiff_t lane, ptrdiff_t lanes) noexcept:
    cdef ptrdiff_t line = LINE_BYTES // sweep.kernels.itemsize, hidden = sweep.whole.hidden
    return hidden if lane == lanes else min((hidden * lane // lanes + line // 2) // line * line, hidden)


cdef ndarray run_in_lanes(const Sweep* sweep, ndarray weight, const Product* projection, ptrdiff_t count):
    cdef Sweep shared = sweep[0]
    cdef ndarray grads = zeros((1, sweep.vector_size), weight.dtype) if sweep.is_backward else None
    shared.whole.vector_grads = data(grads)
    cdef bint has_options = sweep.whole.is_normalised or sweep.whole.has_peepholes or sweep.factors != NULL
    cdef bint are_apart = not sweep.keeps and not has_options
    cdef list arrays = []
    cdef ptrdiff_t index, status, state_bytes = batch_of(sweep) * sweep.whole.hidden * sweep.kernels.itemsize
    cdef Lane* lanes = <Lane*>reserve(arrays, count * sizeof(Lane))
    for index in range(count):
        lanes[index].sweep, lanes[index].first = shared, first_unit(sweep, index, count)
        lanes[index].units = first_unit(sweep, index + 1, count) - lanes[index].first
        plan_products(&lanes[index], weight, arrays)
        if are_apart:
            set_apart(&lanes[index], arrays)
    cdef Job job
    job.sweep, job.cells, job.projection, job.lanes = &shared, cell_kernels(sweep.kernels), projection, lanes
    for index in range(2):  # In reverse, a sequence may start at an odd step or an even one.
        job.states[index] = reserve(arrays, state_bytes)
        memcpy(job.states[index], sweep.whole.h, state_bytes)
    if projection != NULL and not are_apart:
        multiply(sweep.kernels, projection)
    with nogil:
        if are_apart:
            status = run_in_lockstep(step_apart, &job, sweep.steps, count)
        else:
            status = run_in_lockstep(half_step, &job, 2 * sweep.steps + 1, count)
    check_status(status)
    return grads
