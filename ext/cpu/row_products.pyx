"""Sums of products `left.T @ right`, as a weight's gradient is when a loop uses the weight many times.

`lefts` and `rights` are lists of contiguous matrices that nothing else can write to. Their rows are stacked and
multiplied at once. The ops in such a loop are often too small to share out, so an idle thread does this beside them.
"""
cimport cython
cimport numpy as cnp
from libc.string cimport memcpy
from numpy cimport ndarray

from pydl._core.cpu._gemm.parallel cimport multiply, multiply_aside
from pydl._core.cpu._gemm.serial cimport cost_of
from pydl._core.cpu._runtime.native cimport Kernels, Product, Task
from pydl._core.cpu._runtime.runtime cimport check_status, product_kernels_for
from pydl._core.cpu.memory cimport data, empty, indices, length, new_indices

cnp.import_array()


cdef extern from "threads/async_task.h" nogil:
    ctypedef struct AsyncTask:
        Task task
        void* job

    void pool_post(AsyncTask* task)
    int pool_finish(AsyncTask* task)


cdef enum:
    MAX_ASYNC_COST = 300000  # A larger product is quicker on all threads.


cdef struct Piece:
    cnp.int64_t rows, left, right  # The last two are addresses.


cdef struct Job:
    const Kernels* kernels
    Product product  # Of the stacks.
    const Piece* pieces
    ptrdiff_t count


cdef void stack_rows(const Job* job) noexcept nogil:
    cdef ptrdiff_t index, row = 0
    cdef ptrdiff_t left_bytes = job.product.m * job.kernels.itemsize, right_bytes = job.product.n * job.kernels.itemsize
    for index in range(job.count):
        memcpy(job.product.a + row * left_bytes, <char*>job.pieces[index].left, job.pieces[index].rows * left_bytes)
        memcpy(job.product.b + row * right_bytes, <char*>job.pieces[index].right, job.pieces[index].rows * right_bytes)
        row += job.pieces[index].rows


cdef void stack_and_multiply(void* job, ptrdiff_t index, void* scratch) noexcept nogil:
    stack_rows(<Job*>job)
    multiply_aside((<Job*>job).kernels, &(<Job*>job).product, scratch)


@cython.final
@cython.internal
@cython.no_gc
cdef class Sum:
    cdef ndarray result, stacks
    cdef tuple in_use  # By the async task, while there is one.
    cdef Job job
    cdef AsyncTask pending

    def __dealloc__(self):
        if self.in_use is not None:
            pool_finish(&self.pending)

    cdef int wait(self) except -1:
        if self.in_use is None:
            return 0
        with nogil:
            status = pool_finish(&self.pending)
        self.in_use = None
        return check_status(status)

    cdef int add(self, list lefts, list rights, bint may_run_on) except -1:
        cdef ndarray left = lefts[0], right = rights[0], table = new_indices(3 * len(lefts))
        cdef ptrdiff_t index, rows = 0, height = length(left, 1), width = length(right, 1)
        cdef Piece* pieces = <Piece*>indices(table)
        for index in range(len(lefts)):
            left, right = lefts[index], rights[index]
            pieces[index] = Piece(length(left, 0), <cnp.int64_t>data(left), <cnp.int64_t>data(right))
            rows += length(left, 0)
        self.wait()
        cdef bint accumulate = self.result is not None
        if not accumulate:
            self.result = empty((height, width), left.descr)
        if self.stacks is None or length(self.stacks, 0) < rows:
            self.stacks = empty((rows, height + width), left.descr)
        self.job.kernels, self.job.pieces, self.job.count = product_kernels_for(left), pieces, len(lefts)
        self.job.product = Product(
            m=height, n=width, k=rows, a=data(self.stacks), a_row=1, a_column=height,
            b=data(self.stacks) + rows * height * self.job.kernels.itemsize, b_row=width, b_column=1,
            c=data(self.result), c_row=width, bias=NULL, accumulate=accumulate,
        )
        if may_run_on and cost_of(&self.job.product) <= MAX_ASYNC_COST:
            self.in_use, self.pending.task, self.pending.job = (lefts, rights, table), stack_and_multiply, &self.job
            pool_post(&self.pending)
            return 0
        stack_rows(&self.job)
        multiply(self.job.kernels, &self.job.product)
        self.stacks = None  # Every weight of a model may have a Sum at once.
        return 0


def start(list lefts not None, list rights not None, Sum earlier):
    """Begin adding the products to what an `earlier` call began, if any. The result is only for `start` or `finish`."""
    cdef Sum total = Sum() if earlier is None else earlier
    total.add(lefts, rights, True)
    return total


def finish(list lefts not None, list rights not None, Sum earlier):
    """The same for the last products, of which there may be none. Returns the whole sum."""
    cdef Sum total = Sum() if earlier is None else earlier
    if lefts:
        total.add(lefts, rights, False)
    total.wait()
    return total.result
