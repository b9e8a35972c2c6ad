"""A 1x1 convolution as plain matrix products."""
cimport numpy as cnp

from pydl._core.cpu._gemm.parallel cimport multiply
from pydl._core.cpu._gemm.serial cimport product_of
from pydl._core.cpu._memory.copying cimport copy_into
from pydl._core.cpu._runtime.native cimport Product
from pydl._core.cpu._runtime.runtime cimport product_kernels_for
from pydl._core.cpu.gemm cimport Products, multiply_all
from pydl._core.cpu.memory cimport contiguous, data, empty, length, shape_of

from pydl._core.cpu import pointwise

cnp.import_array()

cdef enum:
    MIN_COPIED_PLANE = 16
    MIN_TERMS_PER_COPY = 160  # Multiply-adds for each element that is copied.
    MAX_COPIES_PER_WEIGHT = 3  # Beyond this, packing the weights for the general kernels costs less.


cdef int mix_points(ndarray result, ndarray matrix, ndarray points, ndarray bias) except -1:
    """Planes of one element make it a linear layer."""
    cdef Product product = product_of(points, matrix.T, result)
    product.bias = data(bias)
    return multiply(product_kernels_for(result), &product)


cdef int mix_each_example(ndarray result, ndarray matrix, ndarray rows, ndarray bias) except -1:
    cdef Products products = Products(length(rows, 0))
    cdef Product product = product_of(matrix, rows[0], result[0])
    for example in range(products.count):
        products.items[example] = product
        product.b += cnp.PyArray_NBYTES(rows) // products.count
        product.c += cnp.PyArray_NBYTES(result) // products.count
    multiply_all(product_kernels_for(result), products.items, products.count)
    if bias is not None:
        pointwise.update("add", result, bias[:, None])
    return 0


cdef int mix_side_by_side(ndarray result, ndarray matrix, ndarray rows, ndarray bias) except -1:
    """All the examples' planes as one long one."""
    cdef ndarray sums = empty((1, length(result, 1), length(result, 0) * length(result, 2)), result.descr)
    mix_each_example(sums, matrix, contiguous(rows.transpose(1, 0, 2)).reshape(1, length(rows, 1), -1), bias)
    return copy_into(result, sums.reshape(length(result, 1), length(result, 0), -1).transpose(1, 0, 2))


cdef bint tried_mixing(ndarray result, ndarray matrix, ndarray planes, ndarray bias) except -1:
    cdef ptrdiff_t plane = length(planes, 2) * length(planes, 3), panel = product_kernels_for(result).tile_columns
    cdef ptrdiff_t outputs = length(matrix, 0), inputs = length(matrix, 1)
    cdef ptrdiff_t wasted = (panel - plane % panel) % (panel // 2)  # A product may end in half a panel.
    cdef bint fills_tiles = plane >= LONG_PLANE or (plane >= panel and 8 * wasted < plane)
    cdef bint is_wide = plane >= MIN_COPIED_PLANE and outputs * inputs >= MIN_TERMS_PER_COPY * (outputs + inputs)
    is_wide &= <double>length(planes, 0) * plane * (outputs + inputs) < <double>MAX_COPIES_PER_WEIGHT * outputs * inputs
    if not (plane == 1 or length(planes, 0) == 1 or fills_tiles or is_wide):
        return False
    rows = contiguous(planes).reshape(*shape_of(planes)[:2], plane)
    result, bias = result.reshape(*shape_of(result)[:2], plane), None if bias is None else contiguous(bias)
    if plane == 1:
        mix_points(result[:, :, 0], matrix, rows[:, :, 0], bias)
    elif length(planes, 0) == 1 or (fills_tiles and not (is_wide and plane < 2 * panel)):
        mix_each_example(result, matrix, rows, bias)
    else:
        mix_side_by_side(result, matrix, rows, bias)
    return True
