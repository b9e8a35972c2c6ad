/* Copy a product's operands into the order in which the tiles read them. */
#ifndef PYDL_PACK_H
#define PYDL_PACK_H

#include "tiles.h"
#include "transpose.h"

/* A few rows at a time, so that both the reads and the writes run through whole cache lines. */
INLINE void pack_rows(real *packed, const real *b, ptrdiff_t b_row, ptrdiff_t depth, ptrdiff_t columns) {
    enum { ROWS = 8 };
    for (ptrdiff_t top = 0; top < depth; top += ROWS)
        for (ptrdiff_t column = 0; column < columns; column += TILE_COLUMNS)
            for (ptrdiff_t row = top; row < smaller(top + ROWS, depth); row++) {
                real *to = packed + column * depth + row * TILE_COLUMNS;
                const real *from = b + row * b_row + column;
                __builtin_prefetch(from + ROWS * b_row);
                if (columns - column >= TILE_COLUMNS)
                    UNROLLED for (int i = 0; i < TILE_COLUMNS; i += LANES) store(to + i, load(from + i, LANES), LANES);
                else
                    FOR_VECTORS(columns - column, { store(to + i, load(from + i, n), LANES); });
            }
}

/* `side` contiguous columns, at least as deep. The last square may overlap the one before. */
INLINE void pack_columns(const int side, real *to, const real *from, ptrdiff_t b_column, ptrdiff_t depth) {
    for (ptrdiff_t row = 0; row < depth; row += side) {
        /* The runs are too short for the processor's own prefetcher. */
        if (row * sizeof(real) % LINE_BYTES == 0)
            UNROLLED for (int j = side; j < 2 * side; j++) __builtin_prefetch(from + j * b_column + row);
        const ptrdiff_t top = smaller(row, depth - side);
        transpose_square(side, to + top * TILE_COLUMNS, TILE_COLUMNS, from + top, b_column);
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
        const ptrdiff_t room = b_row == 1 ? smaller(columns - column, depth) : 1;
        count = room >= LARGE_SQUARE ? LARGE_SQUARE : room >= SQUARE ? SQUARE : 1;
        if (count == LARGE_SQUARE) pack_columns(LARGE_SQUARE, to, from, b_column, depth);
        else if (count == SQUARE) pack_columns(SQUARE, to, from, b_column, depth);
        else
            for (ptrdiff_t row = 0; row < depth; row++) to[row * TILE_COLUMNS] = from[row * b_row];
    }
}

static void pack_a(const Product *p, void *packed) {
    const ptrdiff_t rows = p->m, depth = p->k, a_row = p->a_row, a_column = p->a_column;
    const real *from = (const real *)p->a;
    real *to = packed;
    for (ptrdiff_t column = 0; column < depth; column++, from += a_column, to += BLOCK_ROWS) {
        if (a_row != 1) {
            for (ptrdiff_t row = 0; row < rows; row++) to[row] = from[row * a_row];
        } else if (rows == BLOCK_ROWS) {
            UNROLLED for (int i = 0; i < BLOCK_ROWS; i += LANES) {
                const int last = (int)smaller(i, BLOCK_ROWS - LANES); /* The last vector may overlap the one before. */
                store(to + last, load(from + last, LANES), LANES);
            }
        } else {
            FOR_VECTORS(rows, { store(to + i, load(from + i, n), n); });
        }
    }
}

/* `height` rows of the result, at most `side`, from as many columns of `sums`. */
INLINE void store_rows(const int side, const Product *p, real *to, const real *sums, ptrdiff_t pitch,
                       ptrdiff_t height) {
    const ptrdiff_t columns = p->n, c_row = p->c_row, whole = columns / side * side;
    const real *bias = (const real *)p->bias;
    for (ptrdiff_t column = 0; column < whole; column += side) {
        if (height == side) {
            transpose_square(side, to + column, c_row, sums + column * pitch, pitch);
            continue;
        }
        real square[LARGE_SQUARE * LARGE_SQUARE];
        transpose_square(side, square, side, sums + column * pitch, pitch);
        for (ptrdiff_t row = 0; row < height; row++)
            memcpy(to + row * c_row + column, square + row * side, side * sizeof(real));
    }
    for (ptrdiff_t row = 0; row < height; row++, to += c_row) {
        for (ptrdiff_t column = whole; column < columns; column++) to[column] = sums[column * pitch + row];
        if (bias) FOR_VECTORS(columns, { store(to + i, load(to + i, n) + load(bias + i, n), n); });
    }
}

static void store_transposed(const Product *p, const void *sums, ptrdiff_t pitch) {
    ptrdiff_t top = 0;
    if (LARGE_SQUARE > SQUARE && p->n % LARGE_SQUARE < SQUARE)
        for (; top + LARGE_SQUARE <= p->m; top += LARGE_SQUARE)
            store_rows(LARGE_SQUARE, p, (real *)p->c + top * p->c_row, (const real *)sums + top, pitch, LARGE_SQUARE);
    for (; top < p->m; top += SQUARE)
        store_rows(SQUARE, p, (real *)p->c + top * p->c_row, (const real *)sums + top, pitch,
                   smaller(SQUARE, p->m - top));
}

#endif
