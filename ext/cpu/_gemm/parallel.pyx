"""Sharing a matrix product among the threads."""
cimport numpy as cnp
from libc.stdint cimport uint64_t
from numpy cimport ndarray

from pydl._core.cpu._gemm.blocks cimport BLOCK_ROWS
from pydl._core.cpu._gemm.serial cimport (
    B_BLOCK_BYTES, DEPTH_BLOCK, MAX_DIRECT_ROWS, block_of, cost_of, layer_of, multiply_here, multiply_some_rows,
    pack_whole, suited,
)
from pydl._core.cpu._runtime.native cimport packed_bytes, pool_threads
from pydl._core.cpu._runtime.runtime cimport ceil_divide, even_block, run_spans, run_tasks, share_of, threads_for
from pydl._core.cpu.memory cimport data, empty

import numpy

cnp.import_array()


cdef extern from *:
    "static _Thread_local uint64_t cell_in_scratch;"
    uint64_t cell_in_scratch  # The number of the cell whose `b` this thread packed last.


cdef enum:
    SPARE_TASKS = 4  # For each thread.
    MIN_SPARE_ROWS = 768
    MIN_SPARE_COLUMNS = 128
    MIN_SLAB_DEPTH = 128
    INSTALMENT_ROWS = 2 * BLOCK_ROWS
    MAX_TOGETHER = 4

cdef cnp.dtype BYTE = numpy.dtype(numpy.uint8)
cdef uint64_t cells_so_far = 0  # Guarded by the GIL.


# A product cut along all three axes. Along k the pieces are slabs, each with a result of its own; they are summed last.
cdef struct Grid:
    const Kernels* kernels
    const Product* product
    ptrdiff_t depth, rows, columns  # The size of a cell.
    ptrdiff_t slabs
    char* slab_results  # (slabs - 1, m, n). The first slab writes to c.
    # If a cell's `b` fits in the scratch, its rows are many small tasks: a thread packs it once for all that it takes.
    ptrdiff_t instalments
    uint64_t first_cell
    ptrdiff_t tasks


cdef Product cell_of(const Grid* grid, ptrdiff_t index) noexcept nogil:
    cdef const Product* p = grid.product
    cdef ptrdiff_t itemsize = grid.kernels.itemsize
    cdef ptrdiff_t across = ceil_divide(p.n, grid.columns), down = ceil_divide(p.m, grid.rows)
    cdef ptrdiff_t level = index // (down * across), row = index // across % down * grid.rows
    cdef Product slab = layer_of(p, itemsize, level * grid.depth, grid.depth)
    if level > 0:
        slab.c, slab.c_row = grid.slab_results + (level - 1) * p.m * p.n * itemsize, p.n
        slab.bias, slab.accumulate = NULL, False
    return block_of(&slab, itemsize, row, grid.rows, index % across * grid.columns, grid.columns)


cdef void multiply_aside(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    global cell_in_scratch
    cell_in_scratch = 0
    multiply_here(kernels, p, scratch)


cdef void multiply_instalment(const Grid* grid, ptrdiff_t index, void* scratch) noexcept nogil:
    global cell_in_scratch
    cdef ptrdiff_t number = index // grid.instalments, first = index % grid.instalments * INSTALMENT_ROWS
    cdef Product cell = cell_of(grid, number)
    if first >= cell.m:
        return
    if cell_in_scratch != grid.first_cell + number:
        pack_whole(grid.kernels, &cell, scratch)
        cell_in_scratch = grid.first_cell + number
    multiply_some_rows(grid.kernels, &cell, first, min(first + INSTALMENT_ROWS, cell.m), scratch)


cdef void run_task(void* job, ptrdiff_t index, void* scratch) noexcept nogil:
    cdef const Grid* grid = <Grid*>job
    cdef Product cell
    if grid.instalments > 0:
        multiply_instalment(grid, index, scratch)
    else:
        cell = cell_of(grid, index) if grid.tasks > 1 else grid.product[0]
        multiply_aside(grid.kernels, &cell, scratch)


cdef void add_slabs(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Grid* grid = <Grid*>job
    cdef const Product* p = grid.product
    cdef ptrdiff_t row, level, itemsize = grid.kernels.itemsize
    for row in range(start, stop):
        total = p.c + row * p.c_row * itemsize
        for level in range(grid.slabs - 1):
            grid.kernels.add(p.n, total, total, 1, grid.slab_results + (level * p.m + row) * p.n * itemsize, 1)


cdef ptrdiff_t slabs_for(const Product* p, ptrdiff_t threads) noexcept:
    """Where the result is small beside the operands, each thread reads only its own part of both.

    In a weight's gradient k counts examples, so that is also the part that the thread has just made.
    """
    if p.a_column == 1 and p.k < 2 * max(p.m, p.n) + 4 * DEPTH_BLOCK:
        return 1
    cdef ptrdiff_t slabs = <ptrdiff_t>min(<double>threads, 1 + p.k * (1.0 / p.m + 1.0 / p.n) / 4)
    slabs = max(1, min(slabs, p.k // MIN_SLAB_DEPTH))
    while threads % slabs != 0:
        slabs -= 1
    return slabs


cdef inline bint is_small_weight_gradient(const Kernels* kernels, const Product* p, ptrdiff_t threads) noexcept:
    """One that stays in the cores' own caches. It is best cut by rows, as the optimizer will cut it."""
    return p.a_row == 1 and p.b_column == 1 and p.m * p.n * kernels.itemsize <= threads * <ptrdiff_t>B_BLOCK_BYTES


cdef inline bint reads_small_weight(const Kernels* kernels, const Product* p, ptrdiff_t threads) noexcept:
    """Cut by columns, each thread packs only the rows of the weight that it updates."""
    cdef bint is_layer = p.a_column == 1 and p.b_row == 1 and p.m <= MAX_DIRECT_ROWS
    return is_layer and p.k * p.n * kernels.itemsize <= threads * <ptrdiff_t>B_BLOCK_BYTES


cdef inline void prefer(Grid* grid, ptrdiff_t rows, ptrdiff_t columns, double allowance) noexcept:
    """Each cell reads its own rows of a and packs its own columns of b, which is worth about 16 rows or columns."""
    rows, columns = min(rows, grid.product.m), min(columns, grid.product.n)
    if (rows + 16.0) * (columns + 16.0) < allowance * (grid.rows + 16.0) * (grid.columns + 16.0):
        grid.rows, grid.columns = rows, columns


cdef void cut_among(Grid* grid, ptrdiff_t threads) noexcept:
    """One cell of a slab for each thread."""
    cdef const Kernels* kernels = grid.kernels
    cdef const Product* p = grid.product
    cdef ptrdiff_t down
    grid.rows, grid.columns = p.m, p.n
    for down in range(1, threads + 1):
        prefer(grid, share_of(p.m, down, kernels.tile_rows), share_of(p.n, threads // down, kernels.tile_columns), 1)
    if is_small_weight_gradient(kernels, p, threads):
        prefer(grid, share_of(p.m, threads, 1), p.n, 1.25)
    elif reads_small_weight(kernels, p, threads):
        prefer(grid, p.m, share_of(p.n, threads, kernels.tile_columns // 2), 1.1)


cdef void cut_further(Grid* grid) noexcept:
    """Spare tasks let the other threads cover for a slow one. Cut only where that costs little more packing."""
    cdef ptrdiff_t panel = grid.kernels.tile_columns
    cdef ptrdiff_t fitting = B_BLOCK_BYTES // packed_bytes(grid.kernels, grid.depth) // panel * panel
    if grid.rows > MAX_DIRECT_ROWS and grid.columns >= panel and fitting >= min(grid.columns, DEPTH_BLOCK // 2):
        grid.columns = even_block(grid.columns, fitting, panel)
        grid.instalments = ceil_divide(grid.rows, INSTALMENT_ROWS)
    elif grid.columns >= SPARE_TASKS * max(2 * grid.rows, <ptrdiff_t>MIN_SPARE_COLUMNS):
        grid.columns = share_of(grid.columns, SPARE_TASKS, panel)
    else:
        limit = max(<ptrdiff_t>MIN_SPARE_ROWS, grid.rows // SPARE_TASKS + grid.kernels.tile_rows)
        grid.rows = grid.rows if grid.rows <= limit else even_block(grid.rows, limit, grid.kernels.tile_rows)


cdef ndarray cut(Grid* grid, ptrdiff_t threads):
    """Cut a grid of one cell into tasks. Returns what owns the slabs' results, if there are any."""
    global cells_so_far
    cdef const Product* p = grid.product
    grid.slabs = slabs_for(p, threads)
    grid.depth = ceil_divide(p.k, grid.slabs)
    cut_among(grid, threads // grid.slabs)
    if p.k > 0:
        cut_further(grid)
    cdef ptrdiff_t cells = grid.slabs * ceil_divide(p.m, grid.rows) * ceil_divide(p.n, grid.columns)
    grid.first_cell, grid.tasks = cells_so_far + 1, cells * max(grid.instalments, 1)
    cells_so_far += cells
    if grid.slabs == 1:
        return None
    cdef ndarray slab_results = empty((grid.slabs - 1, p.m, p.n * grid.kernels.itemsize), BYTE)
    grid.slab_results = data(slab_results)
    return slab_results


cdef inline Grid one_cell(const Kernels* kernels, const Product* p) noexcept:
    return Grid(suited(kernels, p), p, p.k, p.m, p.n, 1, slab_results=NULL, instalments=0, first_cell=0, tasks=1)


cdef int sum_slabs(Grid* grid) except -1:
    cdef const Product* p = grid.product
    return run_spans(add_slabs, grid, p.m, (grid.slabs - 1.0) * p.m * p.n) if grid.slabs > 1 else 0


cdef int multiply(const Kernels* kernels, const Product* p) except -1:
    if p.m == 0 or p.n == 0:
        return 0
    cdef double cost = cost_of(p)
    cdef ptrdiff_t threads = threads_for(cost)
    cdef Grid grid = one_cell(kernels, p)
    _slab_results = cut(&grid, threads) if threads > 1 else None
    run_tasks(run_task, &grid, grid.tasks, cost)
    return sum_slabs(&grid)


# Several grids as one job. Each thread's run of tasks has its part of the first, then of the second, and so on.
cdef struct Grids:
    Grid items[MAX_TOGETHER]
    ptrdiff_t threads, tasks_per_thread


cdef void multiply_in_turn(void* job, ptrdiff_t index, void* scratch) noexcept nogil:
    cdef Grids* grids = <Grids*>job
    cdef Grid* grid = grids.items
    cdef ptrdiff_t thread = index // grids.tasks_per_thread, turn = index % grids.tasks_per_thread
    while turn >= ceil_divide(grid.tasks, grids.threads):
        turn -= ceil_divide(grid.tasks, grids.threads)
        grid += 1
    index = thread * ceil_divide(grid.tasks, grids.threads) + turn
    if index < grid.tasks:
        run_task(grid, index, scratch)


cdef void insert_by_task_size(Grid* grids, ptrdiff_t count, Grid grid) noexcept:
    """The smallest tasks go last, where they level the threads."""
    while count > 0 and cost_of(grids[count - 1].product) * grid.tasks < cost_of(grid.product) * grids[count - 1].tasks:
        grids[count], count = grids[count - 1], count - 1
    grids[count] = grid


cdef int multiply_together(const Kernels* kernels, const Product* products, ptrdiff_t count) except -1:
    cdef Grids grids
    cdef Grid grid
    cdef ptrdiff_t index, planned = 0
    cdef double cost = 0
    cdef list slab_results = []
    cdef const Product* p
    grids.threads, grids.tasks_per_thread = pool_threads(), 0
    for index in range(count):
        p = &products[index]
        if min(p.m, p.n) == 0 or threads_for(cost_of(p)) < max(grids.threads, 2) or planned == MAX_TOGETHER:
            multiply(kernels, p)
            continue
        grid = one_cell(kernels, p)
        slab_results.append(cut(&grid, grids.threads))
        insert_by_task_size(grids.items, planned, grid)
        grids.tasks_per_thread += ceil_divide(grid.tasks, grids.threads)
        cost, planned = cost + cost_of(p), planned + 1
    if planned > 0:
        run_tasks(multiply_in_turn, &grids, grids.threads * grids.tasks_per_thread, cost)
    for index in range(planned):
        sum_slabs(&grids.items[index])
    return 0
