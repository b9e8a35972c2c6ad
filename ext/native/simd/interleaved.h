/* A layer on a batch that fits the registers: a @ b, where both have a stride of 1 along k.

   Each 16 bytes of a vector, a slot, holds a few consecutive terms of its own row of `a`. A slot of b, read in place,
   then serves every row, and adding up each slot at the end also transposes the sums into rows of the result. */
#ifndef PYDL_INTERLEAVED_H
#define PYDL_INTERLEAVED_H

#include "gemm.h"
#include "transpose.h"

#if FLOAT_AVX512 /* With fewer slots or terms, it is no quicker than the other tiles. */

#define SLOTS (VECTOR_BYTES / 16)
#define SLOT_VECTORS 6 /* With INTERLEAVED_UNIT sums each, they fill the registers. */
#define INTERLEAVED_ROWS (SLOT_VECTORS * SLOTS)

/* The last row is repeated to fill its vector. */
static void interleave(const Product *p, ptrdiff_t rows, real *to) {
    for (ptrdiff_t top = 0; top < rows; top += SLOTS, to += LANES) {
        const real *from[SLOTS];
        UNROLLED for (int i = 0; i < SLOTS; i++) from[i] = (const real *)p->a + smaller(top + i, p->m - 1) * p->a_row;
        FOR_VECTORS(p->k, {
            vec square[SLOTS];
            UNROLLED for (int slot = 0; slot < SLOTS; slot++) square[slot] = load(from[slot] + i, n);
            transpose_slots(square);
            UNROLLED for (int slot = 0; slot < SLOTS; slot++)
                if (slot * INTERLEAVED_UNIT < n) store(to + (i + slot * INTERLEAVED_UNIT) * rows, square[slot], LANES);
        });
    }
}

/* INTERLEAVED_UNIT columns of the result. */
INLINE void slot_tile(const int vectors, const Product *p, const real *a, ptrdiff_t column) {
    enum { UNIT = INTERLEAVED_UNIT };
    const ptrdiff_t b_column = p->b_column, c_row = p->c_row, rows = p->m;
    const real *b = (const real *)p->b + column * b_column, *const last = b + p->k;
    vec sums[SLOT_VECTORS][UNIT];
    UNROLLED for (int i = 0; i < vectors; i++) UNROLLED for (int j = 0; j < UNIT; j++) sums[i][j] = splat(0);
    /* The next tile's columns are fetched meanwhile: as one run, or if they have gaps, one after another. */
    const ptrdiff_t run = b_column == p->k ? p->k : p->k / UNIT;
    for (const real *end = b, *start = b + UNIT * b_column, *next; end != last; start += b_column) {
        next = start, end += run;
        _Pragma("GCC unroll 2") for (; b < end; b += UNIT, a += vectors * LANES, next += LANES) {
            vec across[SLOT_VECTORS];
            __builtin_prefetch(next);
            UNROLLED for (int i = 0; i < vectors; i++) across[i] = load(a + i * LANES, LANES);
            UNROLLED for (int j = 0; j < UNIT; j++) {
                const vec terms = in_every_slot(b + j * b_column);
                UNROLLED for (int i = 0; i < vectors; i++) sums[i][j] += across[i] * terms;
            }
        }
    }
    const int accumulate = p->accumulate;
    const vec bias = p->bias && !accumulate ? in_every_slot((const real *)p->bias + column) : splat(0);
    real *c = (real *)p->c + column;
    UNROLLED for (int i = 0; i < vectors; i++) {
        const union {
            vec whole;
            quad slots[SLOTS];
        } totals = {sum_slots(sums[i]) + bias};
        UNROLLED for (int slot = 0; slot < SLOTS; slot++, c += c_row) {
            if (i == vectors - 1 && i * SLOTS + slot >= rows) break;
            if (accumulate) *(quad *)c += totals.slots[slot];
            else *(quad *)c = totals.slots[slot];
        }
    }
}

#define DEFINE_SLOT_TILE(vectors)                                                        \
    static void slot_tile_##vectors(const Product *p, const real *a, ptrdiff_t column) { \
        slot_tile(vectors, p, a, column);                                                \
    }
DEFINE_SLOT_TILE(1)
DEFINE_SLOT_TILE(2)
DEFINE_SLOT_TILE(3)
DEFINE_SLOT_TILE(4)
DEFINE_SLOT_TILE(5)
DEFINE_SLOT_TILE(6)

static void multiply_interleaved(const Product *p, void *scratch) {
    static void (*const tiles[])(const Product *, const real *, ptrdiff_t) = {BY_ROWS(slot_tile)};
    const ptrdiff_t vectors = (p->m + SLOTS - 1) / SLOTS;
    interleave(p, vectors * SLOTS, scratch);
    for (ptrdiff_t column = 0; column < p->n; column += INTERLEAVED_UNIT) tiles[vectors](p, scratch, column);
}

#endif

#endif
