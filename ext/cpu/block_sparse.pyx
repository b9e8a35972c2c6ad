"""Products with chosen blocks of a weight. Run r is the rows [bounds[r], bounds[r + 1]), which share one block.

`blocks` and `bounds` are contiguous int64, as `bags.group` gives them. Each block is read or written once, in the order
of memory, and its run is one small GEMM.
"""
cimport numpy as cnp
from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._gemm.blocks cimport LINE_BYTES
from pydl._core.cpu._gemm.serial cimport multiply_here
from pydl._core.cpu._runtime.native cimport Kernels, Product
from pydl._core.cpu._runtime.runtime cimport ceil_divide, kernels_for, run_spans
from pydl._core.cpu.memory cimport contiguous, data, empty, indices, length
from pydl._core.topology cimport count_below

cnp.import_array()


cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int is_for_writing, int locality)


cdef enum:
    FETCHED_BYTES = 1024  # Of the next block. Beyond them, the processor's own prefetcher has caught up.
    PIECE_ROWS = 128  # Runs are cut at fixed rows, so that threads can share a long one and give the same bytes.


cdef struct Job:
    const Kernels* kernels
    const Product* product  # Of a run that starts at row 0, with block 0. Its number of rows is left open.
    const int64_t* blocks
    const int64_t* bounds
    ptrdiff_t runs, block_bytes


cdef void multiply_pieces(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t line, end, row = start * PIECE_ROWS, itemsize = job.kernels.itemsize
    cdef ptrdiff_t run = count_below(job.bounds, job.runs, row + 1) - 1
    cdef const char* upcoming
    cdef Product product
    while row < min(stop * PIECE_ROWS, job.bounds[job.runs]):
        end = min(job.bounds[run + 1], (row // PIECE_ROWS + 1) * PIECE_ROWS)
        upcoming = job.product.b + job.blocks[min(run + 1, job.runs - 1)] * job.block_bytes
        for line in range(ceil_divide(min(job.block_bytes, FETCHED_BYTES), LINE_BYTES)):
            __builtin_prefetch(upcoming + line * LINE_BYTES, 0, 2)
        product = job.product[0]
        product.m = end - row
        product.a += row * product.a_row * itemsize
        product.b += job.blocks[run] * job.block_bytes
        product.c += row * product.c_row * itemsize
        multiply_here(job.kernels, &product, scratch)
        run += end == job.bounds[run + 1]
        row = end


def products(
    ndarray weight not None, ndarray blocks not None, ndarray bounds not None, ndarray rows not None, bint transposes
):
    """Each run of `rows` times its block, weight[blocks[r]], or that block's transpose."""
    weight, rows = contiguous(weight), contiguous(rows)
    cdef ptrdiff_t count = length(rows, 0), depth = length(rows, 1), width = length(weight, 1 if transposes else 2)
    cdef ndarray result = empty((count, width), rows.dtype)
    cdef Product product = Product(
        m=0, n=width, k=depth, a=data(rows), a_row=depth, a_column=1,
        b=data(weight), b_row=1 if transposes else width, b_column=depth if transposes else 1,
        c=data(result), c_row=width, bias=NULL, accumulate=False,
    )
    cdef const Kernels* kernels = kernels_for(rows)
    cdef Job job = Job(
        kernels, &product, indices(blocks), indices(bounds), length(blocks, 0), depth * width * kernels.itemsize
    )
    run_spans(multiply_pieces, &job, ceil_divide(count, PIECE_ROWS), cost_of(&job, count))
    return result


cdef void multiply_runs(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t run
    cdef Product product
    for run in range(start, stop):
        product = job.product[0]
        product.k = job.bounds[run + 1] - job.bounds[run]
        product.a += job.bounds[run] * product.a_column * job.kernels.itemsize
        product.b += job.bounds[run] * product.b_row * job.kernels.itemsize
        product.c += run * job.block_bytes
        multiply_here(job.kernels, &product, scratch)


def outer_products(ndarray left not None, ndarray right not None, ndarray bounds not None):
    """A block for each run: the transpose of its rows of `left`, times its rows of `right`."""
    left, right = contiguous(left), contiguous(right)
    cdef ptrdiff_t runs = length(bounds, 0) - 1, height = length(left, 1), width = length(right, 1)
    cdef ndarray result = empty((runs, height, width), left.dtype)
    cdef Product product = Product(
        m=height, n=width, k=0, a=data(left), a_row=1, a_column=height, b=data(right), b_row=width, b_column=1,
        c=data(result), c_row=width, bias=NULL, accumulate=False,
    )
    cdef const Kernels* kernels = kernels_for(left)
    cdef Job job = Job(kernels, &product, NULL, indices(bounds), runs, height * width * kernels.itemsize)
    run_spans(multiply_runs, &job, runs, cost_of(&job, length(left, 0)))
    return result


cdef inline double cost_of(const Job* job, ptrdiff_t rows) noexcept:
    return (rows + 8.0 * job.runs) * (job.block_bytes / 64.0 + 10)
