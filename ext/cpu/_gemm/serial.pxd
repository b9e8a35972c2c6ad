from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, Product

# The packed blocks of both operands share a thread's scratch memory (POOL_SCRATCH_BYTES).
cdef enum:
    DEPTH_BLOCK = 256
    B_BLOCK_BYTES = 256 << 10  # Half of a small L2.
    MAX_DIRECT_ROWS = 192  # With more rows, `b` is always worth packing.
    # Below any of these, a product is limited by reading its operands, and rounding them would only add to that.
    MIN_ROUNDED_SIDE = 8
    MIN_ROUNDED_BATCH = 17  # Of a layer, whose weights the float32 kernels read without transposing them.
    MIN_ROUNDED_TERMS = 1 << 15


# c = a @ b for aligned matrices, of which c has contiguous rows. The arrays must outlive the Product.
# If `c` is None, the caller fills in its fields.
cdef Product product_of(ndarray a, ndarray b, ndarray c) noexcept

# sums (columns) = the sum of the rows of matrix (rows, columns).
cdef Product column_sums_of(
    const Kernels* kernels, char* matrix, ptrdiff_t rows, ptrdiff_t columns, char* sums
) noexcept nogil

cdef double cost_of(const Product* product) noexcept nogil

# On the calling thread, from inside a task.
cdef void multiply_here(const Kernels* kernels, const Product* product, void* scratch) noexcept nogil

# A product in instalments, for a `b` of at most B_BLOCK_BYTES: pack it once, then compute any rows of the result.
cdef void pack_whole(const Kernels* kernels, const Product* product, void* scratch) noexcept nogil
cdef void multiply_some_rows(
    const Kernels* kernels, const Product* product, ptrdiff_t first, ptrdiff_t stop, void* scratch
) noexcept nogil


cdef inline const Kernels* suited(const Kernels* kernels, const Product* p) noexcept nogil:
    """A thin or tiny product stays float32 under autocast."""
    if kernels.unrounded == NULL:
        return kernels
    cdef bint is_small_batch = p.a_column == 1 and p.b_row == 1 and p.m < MIN_ROUNDED_BATCH
    cdef bint is_thin = min(p.m, p.n, p.k) < MIN_ROUNDED_SIDE or <double>p.m * p.n * p.k < MIN_ROUNDED_TERMS
    return kernels.unrounded if is_small_batch or is_thin else kernels


cdef inline Product block_of(
    const Product* p, ptrdiff_t itemsize, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column, ptrdiff_t columns
) noexcept nogil:
    cdef Product block = p[0]
    block.m = min(rows, p.m - row)
    block.n = min(columns, p.n - column)
    block.a += row * p.a_row * itemsize
    block.b += column * p.b_column * itemsize
    block.c += (row * p.c_row + column) * itemsize
    if p.bias != NULL:
        block.bias += column * itemsize
    return block


cdef inline Product layer_of(const Product* p, ptrdiff_t itemsize, ptrdiff_t start, ptrdiff_t depth) noexcept nogil:
    """The terms [start, start + depth) of every sum."""
    cdef Product layer = p[0]
    layer.k = min(depth, p.k - start)
    layer.a += start * p.a_column * itemsize
    layer.b += start * p.b_row * itemsize
    layer.accumulate = p.accumulate or start > 0
    return layer
