/* Moving image planes into the lanes of vectors and back. Elements are only moved, so any bits survive. */
#ifndef PYDL_PLANES_H
#define PYDL_PLANES_H

#include "transpose.h"

INLINE ptrdiff_t larger(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
INLINE ptrdiff_t rounded_up(ptrdiff_t size, ptrdiff_t unit) { return (size + unit - 1) / unit * unit; }

/* The last square of a row or column overlaps the one before it. The side whose rows lie further apart is walked
   along those rows, so that it is read or written in a few streams. */
INLINE void turn_squares(const int side, real *to, ptrdiff_t to_row, const real *from, ptrdiff_t from_row,
                         ptrdiff_t rows, ptrdiff_t columns) {
    const int along_source = from_row > to_row;
    const ptrdiff_t outer = along_source ? rows : columns, inner = along_source ? columns : rows;
    const ptrdiff_t to_outer = along_source ? 1 : to_row, to_inner = along_source ? to_row : 1;
    const ptrdiff_t from_outer = along_source ? from_row : 1, from_inner = along_source ? 1 : from_row;
    for (ptrdiff_t a = 0; a < outer; a += side)
        for (ptrdiff_t b = 0; b < inner; b += side) {
            const ptrdiff_t i = smaller(a, outer - side), j = smaller(b, inner - side);
            transpose_square(side, to + i * to_outer + j * to_inner, to_row, from + i * from_outer + j * from_inner,
                             from_row);
        }
}

/* to (columns, rows) = the transpose of from (rows, columns). */
static void turn(real *to, ptrdiff_t to_row, const real *from, ptrdiff_t from_row, ptrdiff_t rows, ptrdiff_t columns) {
    const ptrdiff_t side = smaller(rows, columns);
    if (side >= LARGE_SQUARE) turn_squares(LARGE_SQUARE, to, to_row, from, from_row, rows, columns);
    else if (side >= SQUARE) turn_squares(SQUARE, to, to_row, from, from_row, rows, columns);
    else if (side >= 4) turn_squares(4, to, to_row, from, from_row, rows, columns);
    else if (rows < columns)
        for (ptrdiff_t i = 0; i < rows; i++)
            for (ptrdiff_t j = 0; j < columns; j++) to[j * to_row + i] = from[i * from_row + j];
    else
        for (ptrdiff_t j = 0; j < columns; j++)
            for (ptrdiff_t i = 0; i < rows; i++) to[j * to_row + i] = from[i * from_row + j];
}

/* `rows` contiguous rows of `size`, to places `to_row` apart. */
INLINE void copy_rows(real *to, ptrdiff_t to_row, const real *from, ptrdiff_t rows, ptrdiff_t size) {
    if (to_row == size) size *= rows, rows = 1;
    for (ptrdiff_t row = 0; row < rows; row++, from += size, to += to_row) {
        if (size < LANES) {
            FOR_VECTORS(size, { store(to + i, load(from + i, n), n); });
            continue;
        }
        for (ptrdiff_t i = 0; i < size - LANES; i += LANES) store(to + i, load(from + i, LANES), LANES);
        store(to + size - LANES, load(from + size - LANES, LANES), LANES);
    }
}

/* `size` elements of `planes` planes, `pitch` apart, as `size` vectors. The other lanes are 0. */
INLINE void into_lanes(vec *to, const real *from, ptrdiff_t pitch, ptrdiff_t planes, ptrdiff_t size) {
    if (planes < LANES) memset(to, 0, size * sizeof(vec));
    turn((real *)to, LANES, from, pitch, planes, size);
}

INLINE void out_of_lanes(real *to, ptrdiff_t pitch, const vec *from, ptrdiff_t planes, ptrdiff_t size) {
    turn(to, pitch, (const real *)from, LANES, size, planes);
}

#endif
