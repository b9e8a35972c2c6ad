"""GEMM dispatch: choose between pydl's kernels and NumPy's BLAS, and deal out many products to the threads."""
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from pydl._core.cpu._gemm.parallel cimport multiply, multiply_together
from pydl._core.cpu._gemm.serial cimport block_of, column_sums_of, cost_of, multiply_here, product_of
from pydl._core.cpu._runtime.native cimport packed_bytes
from pydl._core.cpu._runtime.runtime cimport (
    ceil_divide, has_tuned_kernels, kernels_for, product_kernels_for, run_spans, threads_for,
)
from pydl._core.cpu.memory cimport aligned, contiguous, data, empty, length, new_matrix, new_vector

import numpy

cnp.import_array()


cdef class Products:
    """An owned C array of Product."""

    def __cinit__(self, ptrdiff_t count):
        self.items = <Product*>PyMem_Calloc(count + 1, sizeof(Product))
        self.count = count
        if self.items == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.items)


cdef struct Batch:
    const Kernels* kernels
    const Product* products
    double max_cost


cdef void multiply_cheap_ones(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Batch* batch = <Batch*>job
    cdef ptrdiff_t index
    for index in range(start, stop):
        if cost_of(&batch.products[index]) <= batch.max_cost:
            multiply_here(batch.kernels, &batch.products[index], scratch)


cdef int multiply_all(const Kernels* kernels, const Product* products, ptrdiff_t count) except -1:
    cdef double total = 0, cheap = 0
    cdef ptrdiff_t index
    for index in range(count):
        total += cost_of(&products[index])
    # A product large enough to unbalance the threads is split among them. The others are dealt out whole.
    cdef Batch batch = Batch(kernels, products, total / (4 * threads_for(total)))
    for index in range(count):
        if cost_of(&products[index]) > batch.max_cost:
            multiply(kernels, &products[index])
        else:
            cheap += cost_of(&products[index])
    return run_spans(multiply_cheap_ones, &batch, count, cheap)


cdef struct Packing:
    const Kernels* kernels
    Product product  # Packing reads only the fields of b, and writes to c.


cdef void pack_panels(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Packing* packing = <Packing*>job
    cdef ptrdiff_t itemsize = packing.kernels.itemsize, width = packing.kernels.tile_columns
    cdef Product panels = block_of(&packing.product, itemsize, 0, 0, start * width, (stop - start) * width)
    packing.kernels.pack_b(&panels, packing.product.c + start * width * packed_bytes(packing.kernels, panels.k))


cdef ndarray packed(const Kernels* kernels, ndarray b):
    b = aligned(b)
    cdef ptrdiff_t panels = ceil_divide(length(b, 1), kernels.tile_columns)
    cdef ptrdiff_t rows = ceil_divide(length(b, 0), kernels.packed_terms)
    cdef ndarray result = empty((rows, panels * kernels.tile_columns), b.dtype)
    cdef Packing packing
    packing.kernels, packing.product = kernels, product_of(b.T, b, result)
    run_spans(pack_panels, &packing, panels, cnp.PyArray_SIZE(b))
    return result


cdef bint uses_own_kernels(ndarray a) noexcept:
    # NumPy's BLAS keeps its own threads spinning after a call, so float32 stays clear of it where we can.
    return cnp.PyArray_TYPE(a) == cnp.NPY_FLOAT32 and has_tuned_kernels()


cdef ndarray numpy_matmul(ndarray a, ndarray b, ndarray bias):
    with numpy.errstate(all="ignore"):
        result = numpy.matmul(a, b)
        if bias is not None:
            result += bias
    return result


cdef ndarray multiplied(ndarray a, Product* product, ndarray bias):
    """A new result for `product`, of which `a` is the first factor."""
    cdef ndarray result = new_matrix(product.m, product.n, a.descr)
    if bias is not None:
        bias = contiguous(bias)
    product.c, product.c_row, product.bias = data(result), product.n, data(bias)
    multiply(product_kernels_for(a), product)
    return result


def matmul(ndarray a not None, ndarray b not None, ndarray bias=None):
    """a (m, k) @ b (k, n) + bias (n)."""
    if not uses_own_kernels(a):
        return numpy_matmul(a, b, bias)
    a, b = aligned(a), aligned(b)
    cdef Product product = product_of(a, b, None)
    return multiplied(a, &product, bias)


def linear(ndarray rows not None, ndarray weights not None, ndarray bias):
    """rows @ weights.T + bias. This and the next save making a view."""
    if not uses_own_kernels(rows):
        return numpy_matmul(rows, weights.T, bias)
    rows, weights = aligned(rows), aligned(weights)
    cdef Product product = product_of(rows, weights, None)
    product.n, product.b_row, product.b_column = length(weights, 0), product.b_column, product.b_row
    return multiplied(rows, &product, bias)


def matmul_columns(ndarray a not None, ndarray b not None, ptrdiff_t start, ptrdiff_t stop):
    """a @ b[:, start:stop], where 0 <= start <= stop <= n."""
    if not uses_own_kernels(a):
        return numpy_matmul(a, b[:, start:stop], None)
    a, b = aligned(a), aligned(b)
    cdef Product product = product_of(a, b, None)
    product.n, product.b = stop - start, data(b) + start * cnp.PyArray_STRIDE(b, 1)
    return multiplied(a, &product, None)


def two_matmuls(ndarray a not None, ndarray b not None, ndarray c not None, ndarray d not None):
    """a @ b and c @ d."""
    if not uses_own_kernels(a):
        return numpy_matmul(a, b, None), numpy_matmul(c, d, None)
    a, b, c, d = aligned(a), aligned(b), aligned(c), aligned(d)
    first, second = new_matrix(length(a, 0), length(b, 1), a.descr), new_matrix(length(c, 0), length(d, 1), a.descr)
    cdef Product products[2]
    products[0], products[1] = product_of(a, b, first), product_of(c, d, second)
    multiply_together(product_kernels_for(a), products, 2)
    return first, second


def column_sums(ndarray matrix not None):
    matrix = contiguous(matrix)
    cdef const Kernels* kernels = kernels_for(matrix)
    cdef ndarray sums = new_vector(length(matrix, 1), matrix.descr)
    cdef Product product = column_sums_of(kernels, data(matrix), length(matrix, 0), length(matrix, 1), data(sums))
    multiply(kernels, &product)
    return sums
