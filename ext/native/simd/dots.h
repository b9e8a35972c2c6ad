/* A product with few rows or columns, as dot products along k. */
#ifndef PYDL_DOTS_H
#define PYDL_DOTS_H

#include "transpose.h"

/* c (rows, columns) as dot products along k, for one column or four. */
INLINE void dot_tile(const int rows, const int columns, const Product *p, ptrdiff_t row, ptrdiff_t column) {
    const real *a = (const real *)p->a + row * p->a_row, *b = (const real *)p->b + column * p->b_column;
    vec sums[2][4];
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int j = 0; j < columns; j++) sums[r][j] = splat(0);
    FOR_VECTORS(p->k, {
        UNROLLED for (int j = 0; j < columns; j++) {
            vec down = load(b + j * p->b_column + i, n);
            UNROLLED for (int r = 0; r < rows; r++) sums[r][j] += load(a + r * p->a_row + i, n) * down;
        }
    });
    UNROLLED for (int r = 0; r < rows; r++) {
        real totals[4], *c = (real *)p->c + (row + r) * p->c_row + column;
        const real *start = p->accumulate ? c : p->bias ? (const real *)p->bias + column : NULL;
        if (columns == 4) sum_lanes_of_four(totals, sums[r]);
        else totals[0] = sum_lanes(sums[r][0]);
        if (start) UNROLLED for (int j = 0; j < columns; j++) totals[j] += start[j];
        memcpy(c, totals, columns * sizeof(real));
    }
}

INLINE void dot_columns(const int columns, const Product *p, ptrdiff_t column) {
    ptrdiff_t row = 0;
    for (; row + 2 <= p->m; row += 2) dot_tile(2, columns, p, row, column);
    if (row < p->m) dot_tile(1, columns, p, row, column);
}

static void dot_rows(const Product *p) {
    ptrdiff_t column = 0;
    for (; column + 4 <= p->n; column += 4) dot_columns(4, p, column);
    for (; column < p->n; column++) dot_columns(1, p, column);
}

#endif
