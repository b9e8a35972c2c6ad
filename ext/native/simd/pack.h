/* Copy a product's operands into the order in which the tiles of gemm.h read them. */
#ifndef PYDL_PACK_H
#define PYDL_PACK_H

#include "gemm.h"

#if REAL_BITS == 32 && defined(__x86_64__)
#define SQUARE 4
INLINE void transpose_square(real *to, ptrdiff_t to_row, const real *from, ptrdiff_t from_row) {
    __m128 rows[4];
    UNROLLED for (int i = 0; i < 4; i++) rows[i] = _mm_loadu_ps(from + i * from_row);
    _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
    UNROLLED for (int i = 0; i < 4; i++) _mm_storeu_ps(to + i * to_row, rows[i]);
}
#else
#define SQUARE 4
INLINE void transpose_square(real *to, ptrdiff_t to_row, const real *from, ptrdiff_t from_row) {
    real square[SQUARE][SQUARE];
    UNROLLED for (int i = 0; i < SQUARE; i++) memcpy(square[i], from + i * from_row, sizeof square[i]);
    UNROLLED for (int i = 0; i < SQUARE; i++) UNROLLED for (int j = 0; j < SQUARE; j++) to[i * to_row + j] = square[j][i];
}
#endif

/* Cut `lines` lines of `depth` elements into groups of `width`, each stored as (depth, width).
   The last group's unused places are left unwritten: no tile reads them. */
INLINE void pack(const int width, real *packed, const real *from, ptrdiff_t lines, ptrdiff_t line_stride,
                 ptrdiff_t depth, ptrdiff_t depth_stride) {
    ptrdiff_t line = 0;
    if (line_stride == 1) {
        /* A few source rows at a time: both the reads and the writes then stay within a few cache lines. */
        enum { ROWS = 8 };
        line = lines - lines % width;
        for (ptrdiff_t top = 0; top < depth; top += ROWS)
            for (ptrdiff_t group = 0; group < line; group += width)
                for (ptrdiff_t p = top; p < smaller(top + ROWS, depth); p++)
                    memcpy(packed + group * depth + p * width, from + p * depth_stride + group, width * sizeof(real));
    }
    while (line < lines) {
        real *to = packed + line / width * width * depth + line % width;
        const real *source = from + line * line_stride;
        const int count = depth_stride == 1 && smaller(lines - line, width - line % width) >= SQUARE ? SQUARE : 1;
        ptrdiff_t p = 0;
        if (count == SQUARE)
            for (; p + SQUARE <= depth; p += SQUARE) transpose_square(to + p * width, width, source + p, line_stride);
        for (; p < depth; p++)
            for (int j = 0; j < count; j++) to[p * width + j] = source[j * line_stride + p * depth_stride];
        line += count;
    }
}

static void pack_a(const Product *p, void *packed) {
    pack(TILE_ROWS, packed, (const real *)p->a, p->m, p->a_row, p->k, p->a_column);
}

static void pack_b(const Product *p, void *packed) {
    pack(TILE_COLUMNS, packed, (const real *)p->b, p->n, p->b_column, p->k, p->b_row);
}

#endif
