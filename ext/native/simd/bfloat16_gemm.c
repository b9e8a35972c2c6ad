/* Products for AVX-512 BF16: `b` is rounded as it is packed, and `a` a few rows at a time as the tiles come to them. */
#include "../blocks.h"

#if REAL_BITS == 32 && VECTOR_BYTES == 64
#define PAIRED 1
#include "bfloat16.h"
#include "gemm.h"
#include "transpose.h"

#define MOST_TERMS 1024 /* That are rounded at once. */

INLINE const real *line_after(const real *line, ptrdiff_t step, ptrdiff_t lines_left) {
    return lines_left > 1 ? line + step : NULL;
}

/* A few rows at a time, so that both the reads and the writes run through whole cache lines. */
INLINE void pack_rows(const Product *p, real *packed) {
    enum { ROWS = 8 };
    const ptrdiff_t depth = p->k, columns = p->n, b_row = p->b_row, pairs = pairs_in(depth);
    for (ptrdiff_t top = 0; top < depth; top += ROWS)
        for (ptrdiff_t column = 0; column < columns; column += TILE_COLUMNS)
            for (ptrdiff_t row = top; row < smaller(top + ROWS, depth); row += 2) {
                real *to = packed + column * pairs + row / 2 * TILE_COLUMNS;
                const real *first = (const real *)p->b + row * b_row + column;
                const real *second = line_after(first, b_row, depth - row);
                __builtin_prefetch(first + ROWS * b_row), __builtin_prefetch(first + (ROWS + 1) * b_row);
                if (second && columns - column >= TILE_COLUMNS)
                    UNROLLED for (int i = 0; i < TILE_COLUMNS; i += LANES)
                        store(to + i, load_paired(first, second, i, LANES), LANES);
                else
                    FOR_VECTORS(smaller(columns - column, TILE_COLUMNS),
                                { store(to + i, load_paired(first, second, i, n), LANES); });
            }
}

/* Up to LANES columns. They are rounded before they are transposed, when there are half as many lanes to move. */
INLINE void pack_columns(const Product *p, real *to, const real *from, ptrdiff_t columns) {
    enum { TERMS = 256, PITCH = TERMS / 2 + LANES };
    _Alignas(VECTOR_BYTES) real lines[LANES * PITCH], square[LANES * LANES];
    memset(lines + columns * PITCH, 0, (LANES - columns) * PITCH * sizeof(real));
    for (ptrdiff_t start = 0; start < p->k; start += TERMS) {
        const ptrdiff_t terms = smaller(TERMS, p->k - start), pairs = pairs_in(terms);
        for (ptrdiff_t j = 0; j < columns; j++)
            round_line(lines + j * PITCH, from + j * p->b_column + start * p->b_row, p->b_row, terms);
        for (ptrdiff_t top = 0; top < pairs; top += LANES, to += LANES * TILE_COLUMNS) {
            const int is_whole = top + LANES <= pairs;
            transpose_square(LANES, is_whole ? to : square, is_whole ? TILE_COLUMNS : LANES, lines + top, PITCH);
            if (is_whole) continue;
            for (ptrdiff_t i = 0; i < pairs - top; i++)
                store(to + i * TILE_COLUMNS, load(square + i * LANES, LANES), LANES);
            return;
        }
    }
}

static void pack_b(const Product *p, void *packed) {
    if (p->b_column == 1) {
        pack_rows(p, packed);
        return;
    }
    for (ptrdiff_t column = 0; column < p->n; column += LANES) {
        real *panel = (real *)packed + column / TILE_COLUMNS * TILE_COLUMNS * pairs_in(p->k);
        pack_columns(p, panel + column % TILE_COLUMNS, (const real *)p->b + column * p->b_column,
                     smaller(LANES, p->n - column));
    }
}

/* Make a block of at most BLOCK_ROWS rows and MOST_TERMS terms a product of pairs, whose `a` is in `pairs`. */
INLINE void round_a(Product *block, real *pairs) {
    const real *a = (const real *)block->a;
    const ptrdiff_t rows = block->m, depth = block->k, a_row = block->a_row, a_column = block->a_column;
    block->a = (char *)pairs, block->k = pairs_in(depth);
    if (a_row == 1 && a_column != 1) {
        block->a_column = 2 * LANES;
        for (ptrdiff_t term = 0; term < depth; term += 2, pairs += 2 * LANES) {
            const real *first = a + term * a_column, *second = line_after(first, a_column, depth - term);
            FOR_VECTORS(rows, { store(pairs + i, load_paired(first, second, i, n), LANES); });
        }
        return;
    }
    block->a_row = ((block->k + LANES - 1) / LANES | 1) * LANES, block->a_column = 1;
    for (ptrdiff_t row = 0; row < rows; row++) round_line(pairs + row * block->a_row, a + row * a_row, a_column, depth);
}

static void multiply_block(const Product *p, const void *packed_b, Lookahead *ahead) {
    _Alignas(VECTOR_BYTES) real pairs[2 * LANES * MOST_TERMS / 2];
    _Static_assert(BLOCK_ROWS * (MOST_TERMS / 2 + LANES) * sizeof(real) <= sizeof pairs, "Both layouts must fit.");
    const ptrdiff_t blocks = (p->m + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const ptrdiff_t rows = blocks > 1 ? (p->m + blocks * TILE_ROWS - 1) / (blocks * TILE_ROWS) * TILE_ROWS : p->m;
    for (ptrdiff_t row = 0; row < p->m; row += rows)
        for (ptrdiff_t start = 0; start == 0 || start < p->k; start += MOST_TERMS) {
            Product block = *p;
            block.m = smaller(rows, p->m - row), block.k = smaller(MOST_TERMS, p->k - start);
            block.a += (row * p->a_row + start * p->a_column) * (ptrdiff_t)sizeof(real);
            block.c += row * p->c_row * (ptrdiff_t)sizeof(real), block.accumulate |= start > 0;
            round_a(&block, pairs);
            multiply_tiles(&block, (const real *)packed_b + start / 2 * TILE_COLUMNS, pairs_in(p->k), ahead, 1);
        }
}

static void multiply(const Product *p, const void *packed_b) { multiply_block(p, packed_b, NULL); }

static void pair_rows(ptrdiff_t size, void *out, const void *first, const void *second) {
    FOR_VECTORS(size, { store((real *)out + i, load_paired(first, second, i, n), n); });
}

const Kernels *bfloat16_kernels(const Kernels *float32) {
    static BlockKernels blocks;
    static Kernels kernels;
    blocks = (BlockKernels){
        .multiply = multiply_block,
        .multiply_backwards = multiply,
        .store_transposed = float32->blocks->store_transposed,
        .pair_rows = pair_rows,
    };
    kernels = *float32;
    kernels.packed_terms = 2, kernels.unrounded = float32, kernels.blocks = &blocks;
    kernels.pack_b = pack_b, kernels.multiply = multiply;
    return &kernels;
}
#endif
