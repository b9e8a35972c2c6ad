/* The image pass's product for features that are mostly zeros, as the gradient from a max pooling is. It adds the same
   terms in the same order as the tiles do, less the zeros, so the result has the same bits. */
#ifndef PYDL_CONVOLUTION_SPARSE_H
#define PYDL_CONVOLUTION_SPARSE_H

#include "convolution_tiles.h"

#define SPARSE_VECTORS 14 /* With a feature and a product, these sums fill 16 registers. */

typedef struct {
    real value;
    real_bits channel;
} Term;

/* Append the non-zero features of `count` positions to `terms`. Those of position i end at ends[i], and start where
   those before end, which ends[-1] gives for the first. */
static void list_terms(Term *terms, ptrdiff_t *ends, const real *features, ptrdiff_t count, ptrdiff_t channels,
                       ptrdiff_t pitch) {
    for (ptrdiff_t i = 0, end = ends[-1]; i < count; ends[i++] = end)
        for (ptrdiff_t channel = 0; channel < channels; channel++) {
            const real value = features[channel * pitch + i];
            terms[end] = (Term){value, channel};
            end += value != 0;
        }
}

INLINE void sparse_rows(const int vectors, const Windows *w, const Term *terms, const ptrdiff_t *ends,
                        const real *weights, ptrdiff_t pitch, ptrdiff_t column, ptrdiff_t columns) {
    const mask last = first_lanes((int)smaller(columns - column - (vectors - 1) * LANES, LANES));
    for (ptrdiff_t row = 0; row < w->rows; row++) {
        vec sums[SPARSE_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) sums[j] = splat(0);
        for (const Term *term = terms + ends[w->a_rows[row] - 1]; term < terms + ends[w->a_rows[row]]; term++) {
            const vec *across = (const vec *)(weights + term->channel * pitch + column), value = splat(term->value);
            CONCEAL(across);
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += value * across[j];
        }
        sums[vectors - 1] = (vec)((mask)sums[vectors - 1] & last);
        real *to = w->c + w->c_rows[row] + column;
        UNROLLED for (int j = 0; j < vectors; j++) store(to + j * LANES, sums[j] + load(to + j * LANES, LANES), LANES);
    }
}

/* c += features @ weights, where `a_rows` are positions in `ends`, and the weights' rows are whole vectors. */
static void multiply_terms(const Windows *w, const Term *terms, const ptrdiff_t *ends, const real *weights,
                           ptrdiff_t columns) {
    const ptrdiff_t pitch = rounded_up(columns, LANES), parts = (pitch / LANES - 1) / SPARSE_VECTORS + 1;
    const ptrdiff_t width = rounded_up((pitch - 1) / parts + 1, LANES);
    for (ptrdiff_t column = 0; column < columns; column += width) switch (smaller(width, pitch - column) / LANES) {
#define ROWS_CASE(vectors) case vectors: sparse_rows(vectors, w, terms, ends, weights, pitch, column, columns); break;
        ROWS_CASE(1) ROWS_CASE(2) ROWS_CASE(3) ROWS_CASE(4) ROWS_CASE(5) ROWS_CASE(6) ROWS_CASE(7)
        ROWS_CASE(8) ROWS_CASE(9) ROWS_CASE(10) ROWS_CASE(11) ROWS_CASE(12) ROWS_CASE(13) ROWS_CASE(14)
    }
}

#endif
