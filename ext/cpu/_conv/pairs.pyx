"""A convolution under autocast: two bfloat16 terms of a sum take the place of one float32."""
cimport numpy as cnp

from pydl._core.cpu._gemm.blocks cimport BlockKernels, block_kernels
from pydl._core.cpu._runtime.runtime cimport ceil_divide, product_kernels_for, run_spans
from pydl._core.cpu.memory cimport contiguous, data, empty, length, shape_of

from math import prod

cnp.import_array()

cdef enum:
    MIN_USES = 64  # With fewer, the pass that rounds an element costs more than its products gain.
    MIN_ODD_TERMS = 5


cdef struct Job:
    const BlockKernels* kernels
    const float* source  # (runs, rows, size)
    float* target  # (runs, pairs, size)
    ptrdiff_t rows, pairs, size


cdef void pair_span(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t pair, run = start // job.pairs, row = start % job.pairs * 2
    for pair in range(start, stop):
        first = job.source + (run * job.rows + row) * job.size
        second = first + job.size if row + 1 < job.rows else <const float*>NULL
        job.kernels.pair_rows(job.size, job.target + pair * job.size, first, second)
        row += 2
        if row >= job.rows:
            run, row = run + 1, 0


cdef bint suits_pairs(ndarray operand, ptrdiff_t terms, ptrdiff_t uses) except -1:
    cdef bint fills_pairs = terms % 2 == 0 or terms >= MIN_ODD_TERMS
    return product_kernels_for(operand).unrounded != NULL and fills_pairs and uses >= MIN_USES


cdef ndarray in_pairs(ndarray array, int axis, ptrdiff_t groups):
    array = contiguous(array)
    cdef tuple shape = shape_of(array)
    cdef ptrdiff_t rows = length(array, axis) // groups, pairs = ceil_divide(rows, 2), size = prod(shape[axis + 1:])
    cdef ndarray result = empty((*shape[:axis], groups * pairs, *shape[axis + 1:]), array.descr)
    kernels = block_kernels(product_kernels_for(array))
    cdef Job job = Job(kernels, <float*>data(array), <float*>data(result), rows, pairs, size)
    cdef ptrdiff_t count = cnp.PyArray_SIZE(result) // size
    run_spans(pair_span, &job, count, count * (size / 2.0 + 10))
    return result
