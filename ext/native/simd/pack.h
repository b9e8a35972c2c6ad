/* Copy a product's right operand into the order in which the tiles of gemm.h read it. */
#ifndef PYDL_PACK_H
#define PYDL_PACK_H

#include "gemm.h"

#define SQUARE 4

INLINE void transpose_square(real *to, ptrdiff_t to_row, const real *from, ptrdiff_t from_row) {
#if REAL_BITS == 32 && defined(__x86_64__)
    __m128 rows[SQUARE];
    UNROLLED for (int i = 0; i < SQUARE; i++) rows[i] = _mm_loadu_ps(from + i * from_row);
    _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
    UNROLLED for (int i = 0; i < SQUARE; i++) _mm_storeu_ps(to + i * to_row, rows[i]);
#else
    real rows[SQUARE][SQUARE];
    UNROLLED for (int i = 0; i < SQUARE; i++) memcpy(rows[i], from + i * from_row, sizeof rows[i]);
    UNROLLED for (int i = 0; i < SQUARE; i++) UNROLLED for (int j = 0; j < SQUARE; j++) to[i * to_row + j] = rows[j][i];
#endif
}

/* A few rows at a time, so that both the reads and the writes run through whole cache lines. */
INLINE void pack_rows(real *packed, const real *b, ptrdiff_t b_row, ptrdiff_t depth, ptrdiff_t columns) {
    enum { ROWS = 8 };
    for (ptrdiff_t top = 0; top < depth; top += ROWS)
        for (ptrdiff_t column = 0; column < columns; column += TILE_COLUMNS)
            for (ptrdiff_t row = top; row < smaller(top + ROWS, depth); row++) {
                real *to = packed + column * depth + row * TILE_COLUMNS;
                const real *from = b + row * b_row + column;
                if (columns - column >= TILE_COLUMNS)
                    UNROLLED for (int i = 0; i < TILE_COLUMNS; i += LANES) store(to + i, load(from + i, LANES), LANES);
                else
                    FOR_VECTORS(columns - column, { store(to + i, load(from + i, n), LANES); });
            }
}

/* The padding of the last panel may be left unwritten: no tile reads it. */
static void pack_b(const Product *p, void *packed) {
    const ptrdiff_t depth = p->k, columns = p->n, b_row = p->b_row, b_column = p->b_column;
    if (b_column == 1) {
        pack_rows(packed, (const real *)p->b, b_row, depth, columns);
        return;
    }
    for (ptrdiff_t column = 0, count; column < columns; column += count) {
        real *to = (real *)packed + column / TILE_COLUMNS * TILE_COLUMNS * depth + column % TILE_COLUMNS;
        const real *from = (const real *)p->b + column * b_column;
        ptrdiff_t row = 0;
        count = b_row == 1 && columns - column >= SQUARE ? SQUARE : 1;
        if (count == SQUARE)
            for (; row + SQUARE <= depth; row += SQUARE)
                transpose_square(to + row * TILE_COLUMNS, TILE_COLUMNS, from + row, b_column);
        for (; row < depth; row++)
            for (int j = 0; j < count; j++) to[row * TILE_COLUMNS + j] = from[j * b_column + row * b_row];
    }
}

#endif
