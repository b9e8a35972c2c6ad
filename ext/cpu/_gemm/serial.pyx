"""A matrix product on one thread: choose a kernel by shape and layout, and block it for the caches.

Operands may have any strides, so a transpose is never copied first.
"""
cimport numpy as cnp
from libc.string cimport memcpy, memset

from pydl._core.cpu._gemm.blocks cimport (
    BLOCK_ROWS, INTERLEAVED_UNIT, LINE_BYTES, BlockKernels, Lookahead, block_kernels, lookahead_of,
)
from pydl._core.cpu._runtime.native cimport packed_bytes, read_real, write_real
from pydl._core.cpu._runtime.runtime cimport ceil_divide, even_block
from pydl._core.cpu.memory cimport data, length, stride

cnp.import_array()

cdef enum:
    MAX_DOT_ROWS = 4
    MIN_DOT_DEPTH = 16
    MIN_INTERLEAVED_DEPTH = 64
    INTERLEAVED_DEPTH_BLOCK = 1024
    FEW_PANELS = 4
    FEW_ROWS = 64  # Too few for the packing of b to be lost in their product.
    MANY_COLUMNS = 256  # Enough for a copy of `a` to be lost in their product.
    # The rows of `a` are read again for each block of b. For many, a block too large for L2 costs less.
    MANY_ROWS = 384
    WIDE_B_BYTES = 1 << 20
    FETCHING_ROWS = 240  # The last of `a` fetch the next block of b. Any sooner, it would be evicted before its turn.
    PAGE_BYTES = 4096
    TRANSPOSE_COST = 6  # Of one element, in multiply-adds.
    DIRECT_B_BYTES = 24 << 10  # An unpacked b this small stays in L1 whatever its layout.
    DIRECT_DEPTH_BLOCK = 16  # Rows of a large unpacked b read side by side: what the prefetcher can follow.
    # The longest sums that the kernels are given. Those for thin products add fewer terms at a time to their totals.
    THIN_RUN = 4096
    WIDE_RUN = 256 * DEPTH_BLOCK
    # Longer ones make this much of the result at a time. With so few rows, packing leaves its totals room in scratch.
    RUN_ROWS = MANY_ROWS // 2
    RUN_ELEMENTS = RUN_ROWS * 256
    RUN_OFFSET = 2 * B_BLOCK_BYTES

cdef float FLOAT_ONE = 1
cdef double DOUBLE_ONE = 1


cdef Product product_of(ndarray a, ndarray b, ndarray c) noexcept:
    return Product(
        m=length(a, 0), n=length(b, 1), k=length(a, 1),
        a=data(a), a_row=stride(a, 0), a_column=stride(a, 1),
        b=data(b), b_row=stride(b, 0), b_column=stride(b, 1),
        c=data(c), c_row=0 if c is None else stride(c, 0), bias=NULL, accumulate=False,
    )


cdef Product column_sums_of(
    const Kernels* kernels, char* matrix, ptrdiff_t rows, ptrdiff_t columns, char* sums
) noexcept nogil:
    cdef char* one = <char*>&FLOAT_ONE if kernels.itemsize == 4 else <char*>&DOUBLE_ONE
    return Product(
        m=1, n=columns, k=rows, a=one, a_row=0, a_column=0, b=matrix, b_row=columns, b_column=1,
        c=sums, c_row=columns, bias=NULL, accumulate=False,
    )


cdef double cost_of(const Product* p) noexcept nogil:
    # A thin product is limited by reading its large operand, or by writing its result.
    return (p.m + 4.0) * (p.n + 4.0) * (p.k + 4.0) / 16


cdef inline Product transpose_of(const Product* p) noexcept nogil:
    """b.T @ a.T. Its result is right only if `c` is one contiguous column and there is no bias."""
    return Product(
        m=p.n, n=p.m, k=p.k, a=p.b, a_row=p.b_column, a_column=p.b_row, b=p.a, b_row=p.a_column, b_column=p.a_row,
        c=p.c, c_row=p.m, bias=NULL, accumulate=p.accumulate,
    )


cdef void multiply_direct(const Kernels* kernels, const Product* p, ptrdiff_t depth) noexcept nogil:
    cdef Product layer
    cdef ptrdiff_t index
    for index in range(ceil_divide(p.k, depth)):
        layer = layer_of(p, kernels.itemsize, index * depth, depth)
        kernels.multiply(&layer, NULL)


cdef inline Lookahead rows_from(const Kernels* kernels, const Product* p, ptrdiff_t row, ptrdiff_t rows) noexcept nogil:
    """The memory of some rows of `a`, to be fetched during the product of as many others."""
    cdef ptrdiff_t itemsize = kernels.itemsize, count = min(rows, p.m - row)
    cdef const char* start = p.a + row * p.a_row * itemsize
    if p.a_column == 1:
        return lookahead_of(kernels, rows, p.n, p.k, start, count, p.k * itemsize, p.a_row * itemsize)
    cdef ptrdiff_t runs = p.k if p.a_row == 1 and count > 0 else 0
    return lookahead_of(kernels, rows, p.n, p.k, start, runs, count * itemsize, p.a_column * itemsize)


cdef Lookahead b_of(const Kernels* kernels, const Product* following, const Product* p) noexcept nogil:
    """The memory of the `b` that is packed next, to be fetched during the last rows of `p`."""
    cdef ptrdiff_t itemsize = kernels.itemsize, rows = min(p.m, FETCHING_ROWS), k = following.k, n = following.n
    if p.b_column == 1:
        return lookahead_of(kernels, rows, p.n, p.k, following.b, k, n * itemsize, p.b_row * itemsize)
    cdef ptrdiff_t runs = n if p.b_row == 1 else 0
    return lookahead_of(kernels, rows, p.n, p.k, following.b, runs, k * itemsize, p.b_column * itemsize)


cdef inline bint is_worth_gathering(const Kernels* kernels, const Product* p) noexcept nogil:
    """A transposed `a` that few panels use is read in place, unless its columns would crowd into a few cache sets."""
    cdef bint is_spread = p.a_row == 1 and p.a_column * kernels.itemsize % (2 * LINE_BYTES) != 0
    cdef bint is_in_place = p.a_column == 1 or (is_spread and p.n <= FEW_PANELS * kernels.tile_columns)
    return kernels.unrounded == NULL and not is_in_place


cdef inline bint has_wide_panels(const Kernels* kernels) noexcept nogil:
    """Such a panel of b sweeps `a` out of L1 in any case."""
    return kernels.tile_columns * kernels.itemsize > LINE_BYTES


cdef inline bint has_crowded_rows(const Kernels* kernels, const Product* p) noexcept nogil:
    """Rows that lie whole pages apart would evict each other from L1, between one panel and the next."""
    cdef bint is_reread = p.n >= MANY_COLUMNS and not has_wide_panels(kernels)
    return is_reread and p.a_column == 1 and p.a_row * kernels.itemsize % PAGE_BYTES == 0


cdef inline void copy_rows(Product* block, ptrdiff_t itemsize, char* copy) noexcept nogil:
    cdef ptrdiff_t row
    for row in range(block.m):
        memcpy(copy + row * block.k * itemsize, block.a + row * block.a_row * itemsize, block.k * itemsize)
    block.a, block.a_row = copy, block.k


cdef void multiply_rows(
    const Kernels* kernels, const Product* p, ptrdiff_t first, ptrdiff_t stop, const void* packed_b, char* packed_a,
    Lookahead* next_b,
) noexcept nogil:
    """A few rows of `a` at a time, gathered first in `packed_a` if their layout is slow."""
    cdef ptrdiff_t i, row, rows = even_block(stop - first, BLOCK_ROWS, kernels.tile_rows)
    cdef const BlockKernels* blocks = block_kernels(kernels)
    cdef Product block
    cdef Lookahead ahead, whole_block = rows_from(kernels, p, first, rows)  # Its divisions are slow.
    for i in range(ceil_divide(stop - first, rows)):
        row = first + i * rows
        block = block_of(p, kernels.itemsize, row, min(rows, stop - row), 0, p.n)
        ahead = whole_block if row + block.m + rows <= p.m else rows_from(kernels, p, row + block.m, rows)
        ahead.start = block.a + block.m * p.a_row * kernels.itemsize
        ahead.also = next_b if stop - row <= FETCHING_ROWS else NULL
        if is_worth_gathering(kernels, p):
            blocks.pack_a(&block, packed_a)
            block.a, block.a_row, block.a_column = packed_a, 1, BLOCK_ROWS
        elif packed_a != NULL and has_crowded_rows(kernels, p):
            copy_rows(&block, kernels.itemsize, packed_a)
        blocks.multiply(&block, packed_b, &ahead)


cdef inline ptrdiff_t layer_depth(const Kernels* kernels, const Product* p, ptrdiff_t packed_rows) noexcept nogil:
    return even_block(p.k, packed_rows * kernels.packed_terms, kernels.packed_terms)


cdef inline char* packed_layer(const Kernels* kernels, const Product* p, ptrdiff_t start, void* scratch) noexcept nogil:
    return <char*>scratch + ceil_divide(p.n, kernels.tile_columns) * kernels.tile_columns * packed_bytes(kernels, start)


cdef void pack_whole(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    cdef ptrdiff_t level, depth = layer_depth(kernels, p, DEPTH_BLOCK)
    cdef Product layer
    for level in range(ceil_divide(p.k, depth)):
        layer = layer_of(p, kernels.itemsize, level * depth, depth)
        kernels.pack_b(&layer, packed_layer(kernels, p, level * depth, scratch))


cdef void multiply_some_rows(
    const Kernels* kernels, const Product* p, ptrdiff_t first, ptrdiff_t stop, void* scratch
) noexcept nogil:
    cdef ptrdiff_t level, depth = layer_depth(kernels, p, DEPTH_BLOCK)
    cdef char* packed_a = <char*>scratch + <ptrdiff_t>B_BLOCK_BYTES
    cdef Product layer
    for level in range(ceil_divide(p.k, depth)):
        layer = layer_of(p, kernels.itemsize, level * depth, depth)
        multiply_rows(kernels, &layer, first, stop, packed_layer(kernels, p, level * depth, scratch), packed_a, NULL)


cdef inline Product piece_of(
    const Product* p, ptrdiff_t itemsize, ptrdiff_t column, ptrdiff_t columns, ptrdiff_t start, ptrdiff_t depth
) noexcept nogil:
    cdef Product strip = block_of(p, itemsize, 0, p.m, column, columns)
    return layer_of(&strip, itemsize, start, depth)


cdef void multiply_packed(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    cdef ptrdiff_t itemsize = kernels.itemsize
    cdef bint goes_deep = p.m >= MANY_ROWS and has_wide_panels(kernels)  # That halves the passes over a large result.
    cdef ptrdiff_t depth = layer_depth(kernels, p, (2 if goes_deep else 1) * DEPTH_BLOCK)
    cdef ptrdiff_t room = <ptrdiff_t>WIDE_B_BYTES if p.m >= MANY_ROWS else <ptrdiff_t>B_BLOCK_BYTES
    cdef ptrdiff_t columns = even_block(p.n, room // packed_bytes(kernels, depth), kernels.tile_columns)
    cdef ptrdiff_t index, levels = ceil_divide(p.k, depth), count = ceil_divide(p.n, columns) * levels
    cdef Product layer, following = piece_of(p, itemsize, 0, columns, 0, depth)
    cdef Lookahead next_b
    for index in range(1, count + 1):
        layer = following
        if index < count:
            following = piece_of(p, itemsize, index // levels * columns, columns, index % levels * depth, depth)
            next_b = b_of(kernels, &following, &layer)
        kernels.pack_b(&layer, scratch)
        multiply_rows(kernels, &layer, 0, layer.m, scratch, <char*>scratch + room, &next_b if index < count else NULL)


cdef inline ptrdiff_t padded_rows(const Kernels* kernels, const Product* p) noexcept nogil:
    cdef ptrdiff_t unit = min(kernels.tile_columns // 2, LINE_BYTES // kernels.itemsize)
    return ceil_divide(p.m, unit) * unit


cdef bint is_quicker_flipped(const Kernels* kernels, const Product* p) noexcept nogil:
    """Whether transposing `a` and the result costs less than transposing `b`."""
    if p.b_row != 1 or p.a_column != 1 or p.accumulate or p.m > FEW_ROWS:
        return False
    cdef ptrdiff_t rows = padded_rows(kernels, p)
    if rows % kernels.tile_columns:  # Part of a panel is slower for its size, the more so where vectors are short.
        rows += 2 if has_wide_panels(kernels) else kernels.tile_columns // 4
    return rows + <double>TRANSPOSE_COST * p.m * (1.0 / p.k + 1.0 / p.n) < p.m + <double>TRANSPOSE_COST


cdef void multiply_flipped(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    """(b.T @ a.T).T, so that a layer's weights are read in place and only its small batch is packed."""
    cdef ptrdiff_t itemsize = kernels.itemsize, pitch = padded_rows(kernels, p), half = <ptrdiff_t>B_BLOCK_BYTES // 2
    cdef ptrdiff_t depth = layer_depth(kernels, p, DEPTH_BLOCK)
    cdef ptrdiff_t j, level, columns = even_block(p.n, half // (pitch * itemsize), BLOCK_ROWS)
    cdef Product strip, flipped, layer
    cdef Lookahead result
    for j in range(ceil_divide(p.n, columns)):
        strip = block_of(p, itemsize, 0, p.m, j * columns, columns)
        flipped = transpose_of(&strip)
        flipped.c, flipped.c_row = <char*>scratch + half, pitch
        result = lookahead_of(kernels, strip.n, pitch, p.k, strip.c, p.m, strip.n * itemsize, p.c_row * itemsize)
        result.is_for_writing = True
        for level in range(ceil_divide(p.k, depth)):
            layer = layer_of(&flipped, itemsize, level * depth, depth)
            kernels.pack_b(&layer, scratch)
            layer.n = pitch  # Whole vectors are quicker. What the spare lanes compute is never read.
            multiply_rows(kernels, &layer, 0, layer.m, scratch, NULL, &result)
        block_kernels(kernels).store_transposed(&strip, flipped.c, pitch)


cdef inline void multiply_by_panels(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    if is_quicker_flipped(kernels, p):
        multiply_flipped(kernels, p, scratch)
    else:
        multiply_packed(kernels, p, scratch)


cdef inline bint is_quicker_interleaved(const Kernels* kernels, const Product* p) noexcept nogil:
    cdef bint is_whole = p.k % INTERLEAVED_UNIT == 0 and p.n >= INTERLEAVED_UNIT
    cdef bint is_small_batch = p.a_column == 1 and p.b_row == 1 and p.m <= block_kernels(kernels).interleaved_rows
    return is_small_batch and is_whole and p.k >= MIN_INTERLEAVED_DEPTH


cdef void multiply_interleaved(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    cdef ptrdiff_t level, depth = even_block(p.k, INTERLEAVED_DEPTH_BLOCK, INTERLEAVED_UNIT)
    cdef ptrdiff_t columns = p.n - p.n % INTERLEAVED_UNIT
    cdef Product piece
    for level in range(ceil_divide(p.k, depth)):
        piece = piece_of(p, kernels.itemsize, 0, columns, level * depth, depth)
        block_kernels(kernels).multiply_interleaved(&piece, scratch)
    if columns < p.n:
        piece = block_of(p, kernels.itemsize, 0, p.m, columns, p.n)
        kernels.dot_rows(&piece)


cdef inline bint is_quicker_unpacked(const Kernels* kernels, const Product* p) noexcept nogil:
    """For a `b` with contiguous rows. Those that lie whole pages apart would evict each other from the caches."""
    cdef ptrdiff_t size = p.k * p.n * kernels.itemsize
    if size <= DIRECT_B_BYTES:
        return p.m <= MAX_DIRECT_ROWS
    return size <= B_BLOCK_BYTES and p.m <= FEW_ROWS and p.b_row * kernels.itemsize % PAGE_BYTES != 0


cdef inline ptrdiff_t longest_run(const Kernels* kernels, const Product* p) noexcept nogil:
    return <ptrdiff_t>THIN_RUN if min(p.m, p.n) <= kernels.tile_rows else <ptrdiff_t>WIDE_RUN


cdef void add_up_runs(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    cdef ptrdiff_t level, row, column, i, depth = even_block(p.k, longest_run(kernels, p), DEPTH_BLOCK)
    cdef double* totals = <double*>(<char*>scratch + <ptrdiff_t>RUN_OFFSET)
    cdef Product run
    memset(totals, 0, p.m * p.n * sizeof(double))
    for level in range(ceil_divide(p.k, depth)):
        run = layer_of(p, kernels.itemsize, level * depth, depth)
        run.c, run.c_row, run.bias, run.accumulate = <char*>(totals + p.m * p.n), p.n, NULL, False
        multiply_here(kernels, &run, scratch)
        for i in range(p.m * p.n):
            totals[i] += read_real(kernels, run.c, i)
    for row in range(p.m):
        for column in range(p.n):
            i = row * p.c_row + column
            start = read_real(kernels, p.c, i) if p.accumulate else read_real(kernels, p.bias, column) if p.bias else 0
            write_real(kernels, p.c, i, start + totals[row * p.n + column])


cdef void multiply_in_runs(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    """Runs of terms are added in double precision, so the error does not grow with k."""
    cdef ptrdiff_t i, j, rows = even_block(p.m, RUN_ROWS, kernels.tile_rows)
    cdef ptrdiff_t columns = RUN_ELEMENTS // rows // kernels.tile_columns * kernels.tile_columns
    cdef Product block
    for i in range(ceil_divide(p.m, rows)):
        for j in range(ceil_divide(p.n, columns)):
            block = block_of(p, kernels.itemsize, i * rows, rows, j * columns, columns)
            add_up_runs(kernels, &block, scratch)


cdef void multiply_here(const Kernels* kernels, const Product* p, void* scratch) noexcept nogil:
    cdef Product transposed
    if p.m == 0 or p.n == 0:
        return
    kernels = suited(kernels, p)
    if p.k == 0:
        kernels.multiply(p, NULL)
    elif p.n == 1 < p.m and p.c_row == 1 and p.bias == NULL:  # Matrix times vector, as vector times matrix.
        transposed = transpose_of(p)
        multiply_here(kernels, &transposed, scratch)
    elif p.k > longest_run(kernels, p):
        multiply_in_runs(kernels, p, scratch)
    elif kernels.unrounded != NULL:  # The kernels below read `b` in place, where it is not rounded.
        multiply_by_panels(kernels, p, scratch)
    elif min(p.m, p.n) <= MAX_DOT_ROWS and p.k >= MIN_DOT_DEPTH and p.a_column == 1 and p.b_row == 1:
        kernels.dot_rows(p)
    elif p.b_column == 1 and p.m <= kernels.tile_rows and p.k * p.n * kernels.itemsize > DIRECT_B_BYTES:
        multiply_direct(kernels, p, DIRECT_DEPTH_BLOCK)
    elif p.b_column == 1 and is_quicker_unpacked(kernels, p):
        multiply_direct(kernels, p, DEPTH_BLOCK)
    elif is_quicker_interleaved(kernels, p):
        multiply_interleaved(kernels, p, scratch)
    else:
        multiply_by_panels(kernels, p, scratch)
