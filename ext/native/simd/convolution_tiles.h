/* The implicit matrix product behind every wide convolution pass. No matrix of windows is ever built: element
   (i, k) of the left operand is a[a_rows[i] + a_steps[k]], straight from the image. */
#ifndef PYDL_CONVOLUTION_TILES_H
#define PYDL_CONVOLUTION_TILES_H

#include "../convolution.h"
#include "../fetch.h"
#include "planes.h"

/* The right operand is cut into panels of a few vectors' width, each a contiguous (depth, width). */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define PANEL_VECTORS 4
#define PANEL_DEPTH 128
INLINE int next_panel(ptrdiff_t vectors) { return vectors <= 4 ? vectors : vectors <= 6 ? 3 : 4; }
#define ROWS_OF(vectors) (vectors == 4 ? 6 : 8)
#else
#define PANEL_VECTORS 2
#define PANEL_DEPTH 256
INLINE int next_panel(ptrdiff_t vectors) { return vectors <= 3 ? vectors : 2; }
#define ROWS_OF(vectors) (vectors == 1 ? 8 : vectors == 2 ? 6 : 4)
#endif

/* Run the body for each panel of `columns`, which starts at `column` and is `width` wide, padding included. */
#define FOR_PANELS(columns) \
    for (ptrdiff_t column = 0, width; column < (columns) && (width = panel_width((columns) - column)); column += width)
INLINE ptrdiff_t panel_width(ptrdiff_t columns) { return next_panel((columns + LANES - 1) / LANES) * LANES; }

/* Row i of the result is at c + c_rows[i]; rows may overlap. Both tables of rows run on to a whole tile. */
typedef struct {
    ptrdiff_t rows;
    const real *a;
    const ptrdiff_t *a_rows, *a_steps;
    real *c;
    const ptrdiff_t *c_rows;
    int is_far; /* `a` is in many long planes, and unlikely to be in the core's own caches. */
    Trickle *ahead; /* NULL, or what each tile fetches some lines of. */
} Windows;

/* Let the spare rows repeat the first, and send their sums to `waste`. */
INLINE void finish_tables(ptrdiff_t *a_rows, ptrdiff_t *c_rows, ptrdiff_t rows, ptrdiff_t waste) {
    for (ptrdiff_t i = rows; i < rows + SPARE_ROWS; i++) a_rows[i] = a_rows[0], c_rows[i] = waste;
}

/* c = start + a @ panel, or c += a @ panel if `start` is NULL, which leaves all beyond `columns` as it is. */
INLINE void panel_tiles(const int vectors, const Windows *w, const ptrdiff_t *steps, ptrdiff_t depth, const vec *panel,
                        real *c, ptrdiff_t columns, const real *start) {
    const int rows = ROWS_OF(vectors);
    const mask last = first_lanes((int)smaller(columns - (vectors - 1) * LANES, LANES));
    for (ptrdiff_t top = 0; top < w->rows; top += rows) {
        if (w->ahead) fetch_lines(w->ahead);
        const real *a[8];
        vec sums[8][4];
        UNROLLED for (int i = 0; i < rows; i++) {
            a[i] = w->a + w->a_rows[top + i];
            CONCEAL(a[i]); /* Or the compiler adds the base again at every step. */
            __builtin_prefetch(c + w->c_rows[top + i], 1);
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = splat(0);
        }
        const vec *b = panel;
        const ptrdiff_t *step = steps;
        _Pragma("GCC unroll 2") do {
            vec across[4];
            UNROLLED for (int j = 0; j < vectors; j++) across[j] = b[j];
            UNROLLED for (int i = 0; i < rows; i++) {
                const vec element = splat_factor(a[i] + *step);
                UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = add_product(sums[i][j], element, across[j]);
            }
            b += vectors;
        } while (++step < steps + depth);
        const ptrdiff_t *c_rows = w->c_rows + top;
        UNROLLED for (int i = 0; i < rows; i++) {
            real *to = c + c_rows[i];
            const real *from = start ? start : to;
            sums[i][vectors - 1] = (vec)((mask)sums[i][vectors - 1] & last);
            UNROLLED for (int j = 0; j < vectors; j++)
                store(to + j * LANES, sums[i][j] + load(from + j * LANES, LANES), LANES);
        }
    }
}

/* Terms [first, first + depth) of the panel at `column`, out of `columns`. */
static __attribute__((noinline)) void multiply_panel(const Windows *w, ptrdiff_t first, ptrdiff_t depth,
                                                     const real *panel, ptrdiff_t column, ptrdiff_t columns,
                                                     const real *start) {
#define PANEL_CASE(vectors)                                                                                     \
    case vectors:                                                                                               \
        panel_tiles(vectors, w, w->a_steps + first, depth, (const vec *)panel, w->c + column, columns - column, \
                    start);                                                                                     \
        break;
    switch (panel_width(columns - column) / LANES) {
        PANEL_CASE(1)
        PANEL_CASE(2)
        PANEL_CASE(3)
#if PANEL_VECTORS == 4
        PANEL_CASE(4)
#endif
    }
}

/* The tiles would wait for these lines a few at a time: the planes are too many for the processor's own prefetcher. */
static void fetch_windows(const Windows *w, ptrdiff_t first, ptrdiff_t stop) {
    enum { LINE = LINE_BYTES / sizeof(real), MOST_LINES = 128 };
    ptrdiff_t starts[MOST_LINES], count = 0;
    for (ptrdiff_t i = 0; i < w->rows && count < MOST_LINES; i++)
        if (count == 0 || i + 1 == w->rows || (size_t)(w->a_rows[i + 1] - starts[count - 1]) > LINE)
            starts[count++] = w->a_rows[i];
    HAS_AN_EFFECT();
    for (ptrdiff_t k = first, fetched = -LINE; k < stop; k++) {
        if ((size_t)(w->a_steps[k] - fetched) < LINE) continue;
        fetched = w->a_steps[k];
        for (ptrdiff_t i = 0; i < count; i++) __builtin_prefetch(w->a + fetched + starts[i], 0, 2);
    }
}

/* The whole product, in slices of the depth that keep a panel in the first cache. */
static void multiply_windows(const Windows *w, ptrdiff_t depth, const real *packed, ptrdiff_t columns,
                             const real *start) {
    /* Where each term lies in a cache line of its own, those lines need room beside the panel. */
    const ptrdiff_t most = w->a_steps[1] >= 16 ? 128 : PANEL_DEPTH;
    const ptrdiff_t slices = (depth + most - 1) / most, slice = (depth + slices - 1) / slices;
    for (ptrdiff_t first = 0; first < depth; first += slice) {
        if (w->is_far) fetch_windows(w, first, smaller(first + slice, depth));
        FOR_PANELS(columns)
            multiply_panel(w, first, smaller(slice, depth - first), packed + column * depth + first * width, column,
                           columns, start && first == 0 ? start + column : NULL);
    }
}

/* The outputs [*first, *stop) whose `tap` lands in [low, high) of the padded axis. */
INLINE void outputs_reaching(const Axis *axis, ptrdiff_t tap, ptrdiff_t low, ptrdiff_t high, ptrdiff_t *first,
                             ptrdiff_t *stop) {
    *first = (larger(low - tap * axis->dilation, 0) + axis->stride - 1) / axis->stride;
    *stop = smaller((larger(high - tap * axis->dilation, 0) + axis->stride - 1) / axis->stride, axis->outputs);
}

/* Turn `rows` padded rows, `channels` to a position of `width`, into rows of image planes `pitch` apart. */
static void unpad_rows(real *to, ptrdiff_t pitch, const real *from, ptrdiff_t width, ptrdiff_t channels,
                       const Axis *x, ptrdiff_t rows) {
    if (x->padded == x->size) turn(to, pitch, from, width, rows * x->size, channels);
    else
        for (ptrdiff_t row = 0; row < rows; row++)
            turn(to + row * x->size, pitch, from + (row * x->padded + x->before) * width, width, x->size, channels);
}

#endif
