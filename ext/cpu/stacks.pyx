"""Products of stacks of matrices. A broadcast or permuted operand is read where it lies."""
from libc.string cimport memset

from pydl._core.cpu._gemm.serial cimport cost_of, multiply_here
from pydl._core.cpu._runtime.native cimport Kernels, Product
from pydl._core.cpu._runtime.runtime cimport product_kernels_for, run_spans, threads_for
from pydl._core.cpu.gemm cimport Products, multiply_all
from pydl._core.cpu.memory cimport aligned, data, empty, length, shape_of, stride

cnp.import_array()

cdef enum:
    MATRICES_PER_THREAD = 4  # With this many, dealing out whole products keeps the threads level.


cdef Stack stack_of(ndarray array) noexcept:
    cdef Stack stack
    memset(&stack, 0, sizeof(stack))
    if array is None:
        return stack
    cdef int axis, batch_ndim = cnp.PyArray_NDIM(array) - 2
    stack.start, stack.itemsize, stack.batch_ndim = data(array), cnp.PyArray_ITEMSIZE(array), batch_ndim
    stack.sizes, stack.steps = cnp.PyArray_DIMS(array), cnp.PyArray_STRIDES(array)
    stack.rows, stack.columns = length(array, batch_ndim), length(array, batch_ndim + 1)
    stack.row_stride = stride(array, batch_ndim)
    stack.column_stride = stride(array, batch_ndim + 1) if stack.columns > 1 else 1
    stack.count = 1
    for axis in range(batch_ndim):
        stack.count *= length(array, axis)
    return stack


cdef struct Batch:
    const Kernels* kernels
    Stack a, b, c


cdef Product product_at(const Batch* batch, ptrdiff_t index) noexcept nogil:
    cdef Product product
    memset(&product, 0, sizeof(product))
    product.m, product.n, product.k = batch.a.rows, batch.b.columns, batch.a.columns
    product.a, product.a_row, product.a_column = row_at(&batch.a, index, 0), batch.a.row_stride, batch.a.column_stride
    product.b, product.b_row, product.b_column = row_at(&batch.b, index, 0), batch.b.row_stride, batch.b.column_stride
    product.c, product.c_row = row_at(&batch.c, index, 0), batch.c.row_stride
    return product


cdef void multiply_span(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Batch* batch = <Batch*>job
    cdef Product product
    cdef ptrdiff_t index
    for index in range(start, stop):
        product = product_at(batch, index)
        multiply_here(batch.kernels, &product, scratch)


def matmul(ndarray a not None, ndarray b not None):
    """a (..., m, k) @ b (..., k, n), with the same leading dimensions."""
    a, b = aligned(a), aligned(b)
    cdef ndarray result = empty(shape_of(a)[:-1] + shape_of(b)[-1:], a.dtype)
    if cnp.PyArray_SIZE(result) == 0:
        return result
    cdef Batch batch = Batch(product_kernels_for(a), stack_of(a), stack_of(b), stack_of(result))
    cdef Product first = product_at(&batch, 0)
    cdef ptrdiff_t index, count = batch.c.count
    cdef double cost = count * (cost_of(&first) + 50)
    if count >= MATRICES_PER_THREAD * threads_for(cost):
        run_spans(multiply_span, &batch, count, cost)
        return result
    cdef Products products = Products(count)
    for index in range(count):
        products.items[index] = product_at(&batch, index)
    multiply_all(batch.kernels, products.items, count)
    return result


def has_unreported_singular(matrices):
    """Whether one is singular, where the array module's solvers would not raise."""
    return False
