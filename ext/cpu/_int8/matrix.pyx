"""A matrix of 8-bit weights: its products and its rows, on the pool."""
cimport cython
cimport numpy as cnp

from pydl._core.cpu._runtime.runtime cimport ceil_divide, even_part, kernels_for, run_spans, share_of, threads_for
from pydl._core.cpu._runtime.workspace cimport run_with_workspace, tasks_for
from pydl._core.cpu.memory cimport data, indices, length, new_matrix, stride, with_contiguous_rows

import numpy

cnp.import_array()

cdef cnp.dtype FLOAT = numpy.dtype("float32"), BYTE = numpy.dtype("uint8")

cdef enum:
    ROUNDED_BYTES = 96 << 10  # Of a task's rows, which stay in the second cache while each strip of weights passes.
    MOST_TASK_ROWS = 96
    LEAST_TASK_COLUMNS = 512  # Tasks that share rows each round them again.

cdef const Kernels* chosen_for = NULL
cdef const Int8Kernels* chosen
cdef bint may_dot = True


cdef const Int8Kernels* kernels_in_use(ndarray floats) except NULL:
    global chosen, chosen_for
    if kernels_for(floats) != chosen_for:
        chosen_for = kernels_for(floats)
        chosen = int8_kernels(chosen_for, may_dot)
    return chosen


def kernel_name():
    return kernels_in_use(numpy.empty(0, FLOAT)).name.decode()


def allow_dot_products(bint allowed):
    """For tests, which can then reach the other kernels on a processor that has dot products."""
    global may_dot, chosen_for
    may_dot, chosen_for = allowed, NULL


cdef struct Job:
    const Int8Kernels* kernels
    Int8Product whole
    const float* x
    ptrdiff_t x_row, task_rows, task_columns, column_tasks
    const int64_t* ids


cdef void multiply_part(void* argument, ptrdiff_t index, void* workspace) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef Int8Product part = job.whole
    cdef ptrdiff_t row = index // job.column_tasks * job.task_rows, column = index % job.column_tasks * job.task_columns
    part.count, part.first = min(job.task_rows, part.count - row), part.first + column
    part.stop, part.rounded = min(part.first + job.task_columns, part.stop), <char*>workspace
    part.out += row * part.out_row + column
    job.kernels.round_rows(part.weights, part.count, job.x + row * job.x_row, job.x_row, <char*>workspace)
    job.kernels.multiply(&part)


cdef void round_span(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef char* rounded = <char*>job.whole.rounded + start * job.kernels.rounded_bytes(job.whole.weights.columns)
    job.kernels.round_rows(job.whole.weights, stop - start, job.x + start * job.x_row, job.x_row, rounded)


cdef void expand_span(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef ptrdiff_t i
    for i in range(start, stop):
        job.kernels.expand_row(job.whole.weights, job.ids[i], job.whole.out + i * job.whole.out_row)


@cython.final
@cython.no_gc
cdef class Matrix:
    cdef int multiply(
        self, ptrdiff_t count, const float* x, ptrdiff_t x_row, ptrdiff_t first, ptrdiff_t stop, const float* bias,
        float* out, ptrdiff_t out_row,
    ) except -1:
        if count == 0 or first == stop:
            return 0
        cdef const Int8Kernels* kernels = self.kernels
        cdef ptrdiff_t width = stop - first, pitch = kernels.rounded_bytes(self.weights.columns)
        cdef double cost = (count + 3.0) * width * self.weights.columns / 40  # Reading the weights is worth 3 rows.
        cdef ptrdiff_t threads = threads_for(cost), most_rows = min(MOST_TASK_ROWS, ROUNDED_BYTES // pitch)
        cdef Job job
        job.kernels, job.x, job.x_row = kernels, x, x_row
        job.whole = Int8Product(&self.weights, first, stop, count, NULL, bias, out, out_row)
        job.task_rows = even_part(count, most_rows, kernels.tile_rows)
        cdef ptrdiff_t row_tasks = ceil_divide(count, job.task_rows)
        cdef ptrdiff_t parts = min(ceil_divide(tasks_for(cost), row_tasks), width // LEAST_TASK_COLUMNS)
        if row_tasks < 4 * threads:  # Too few to even out by themselves.
            parts = share_of(max(parts, 1), 1, threads)
        job.task_columns = share_of(width, max(parts, 1), kernels.tile_columns)
        job.column_tasks = ceil_divide(width, job.task_columns)
        return run_with_workspace(multiply_part, &job, row_tasks * job.column_tasks, cost, job.task_rows * pitch)

    cdef ndarray rounded(self, ndarray x):
        x = with_contiguous_rows(x)
        cdef ndarray result = new_matrix(length(x, 0), self.kernels.rounded_bytes(self.weights.columns), BYTE)
        cdef Job job
        job.kernels, job.x, job.x_row = self.kernels, <float*>data(x), stride(x, 0)
        job.whole.weights, job.whole.rounded = &self.weights, data(result)
        run_spans(round_span, &job, length(x, 0), cnp.PyArray_SIZE(x))
        return result

    cdef ndarray expanded(self, ndarray ids):
        cdef ndarray result = new_matrix(length(ids, 0), self.weights.columns, FLOAT)
        cdef Job job
        job.kernels, job.ids = self.kernels, indices(ids)
        job.whole.weights, job.whole.out, job.whole.out_row = &self.weights, <float*>data(result), self.weights.columns
        run_spans(expand_span, &job, length(ids, 0), cnp.PyArray_SIZE(result))
        return result


cdef Matrix new_int8_matrix(tuple arrays):
    codes, scales, column_scales, centres, exact_columns, exact = arrays
    cdef Matrix matrix = Matrix.__new__(Matrix)
    matrix.kernels, matrix.arrays = kernels_in_use(scales), arrays
    matrix.weights = Int8Weights(
        length(scales, 0), length(centres, 0), length(codes, 2), <uint8_t*>data(codes), <float*>data(scales),
        <float*>data(column_scales), <float*>data(centres), length(exact, 0), indices(exact_columns),
        <float*>data(exact),
    )
    return matrix
