/* Masked softmax over a block of scores, and its gradient. Each pass covers a few rows before the next begins, so that
   the reductions of short rows overlap.

   A hidden key has a weight of exactly 0. Its score or its gradient may be anything, so those are replaced, not
   multiplied. */
#include "../attention.h"
#include "functions.h"

#define TOGETHER 4
#define RUN (128 * LANES) /* Longer sums go on in double precision. */

INLINE vec times_weight(vec x, vec weight) { return WHERE(weight == 0, splat(0), x * weight); }

INLINE ptrdiff_t keys_seen(const ScoreBlock *block, ptrdiff_t row) {
    return smaller(block->visible + row, block->columns);
}

INLINE real largest_lane(vec x) {
    typedef real quarter __attribute__((vector_size(16)));
    typedef real_bits quarter_mask __attribute__((vector_size(16)));
    union {
        vec whole;
        quarter parts[VECTOR_BYTES / 16];
    } split = {x};
    quarter folded = split.parts[0];
    UNROLLED for (int part = 1; part < VECTOR_BYTES / 16; part++) {
        const quarter_mask is_larger = (quarter_mask)(split.parts[part] > folded);
        folded = (quarter)((is_larger & (quarter_mask)split.parts[part]) | (~is_larger & (quarter_mask)folded));
    }
    real largest = folded[0];
    UNROLLED for (int lane = 1; lane < 128 / REAL_BITS; lane++)
        largest = folded[lane] > largest ? folded[lane] : largest;
    return largest;
}

/* Scale and mask a row, fill its last vector with minus infinity, and return what to subtract before exp. */
INLINE real prepare(real *scores, const real *bias, ptrdiff_t seen, real scale) {
    vec peaks = splat(-INFINITY);
    FOR_VECTORS(seen, {
        vec x = load(scores + i, LANES) * scale;
        if (bias) {
            const vec added = load(bias + i, n);
            x = WHERE(added == -INFINITY, added, x + added);
        }
        if (n < LANES) x = choose(first_lanes(n), x, splat(-INFINITY));
        store(scores + i, x, LANES);
        peaks = at_least(peaks, x);
    });
    const real peak = largest_lane(peaks);
    return peak == -INFINITY ? 0 : peak;
}

static void weigh(const ScoreBlock *block, void *scores, const void *bias, ptrdiff_t bias_stride) {
    for (ptrdiff_t top = 0; top < block->rows; top += TOGETHER) {
        const ptrdiff_t count = smaller(TOGETHER, block->rows - top), stride = block->stride;
        real *rows = (real *)scores + top * stride, peaks[TOGETHER], factors[TOGETHER];
        for (ptrdiff_t row = 0; row < count; row++) {
            const real *own_bias = bias ? (const real *)bias + (top + row) * bias_stride : NULL;
            peaks[row] = prepare(rows + row * stride, own_bias, keys_seen(block, top + row), (real)block->scale);
        }
        for (ptrdiff_t row = 0; row < count; row++) {
            real *x = rows + row * stride;
            double total = 0; /* NaN if any score is. */
            for (ptrdiff_t start = 0, seen = keys_seen(block, top + row); start < seen; start += RUN) {
                vec sums = {0};
                for (ptrdiff_t i = start, end = smaller(start + RUN, seen); i < end; i += LANES) {
                    vec weight = exp_bounded(load(x + i, LANES) - peaks[row]);
                    store(x + i, weight, LANES);
                    sums += weight;
                }
                total += sum_lanes(sums);
            }
            factors[row] = total == 0 ? 0 : 1 / (real)total;
        }
        for (ptrdiff_t row = 0; row < count; row++) {
            real *x = rows + row * stride;
            for (ptrdiff_t i = 0, seen = keys_seen(block, top + row), end = block->columns; i < end; i += LANES)
                store(x + i, i < seen ? times_weight(splat(factors[row]), load(x + i, LANES)) : splat(0), LANES);
        }
    }
}

static void unweigh(const ScoreBlock *block, void *grads, const void *weights, void *bias_grads,
                    ptrdiff_t bias_stride) {
    const real scale = (real)block->scale;
    const ptrdiff_t columns = block->columns, stride = block->stride;
    for (ptrdiff_t top = 0; top < block->rows; top += TOGETHER) {
        const ptrdiff_t end = smaller(top + TOGETHER, block->rows);
        real means[TOGETHER];
        for (ptrdiff_t row = top; row < end; row++) {
            const real *g = (const real *)grads + row * stride, *w = (const real *)weights + row * stride;
            double total = 0;
            for (ptrdiff_t start = 0, seen = keys_seen(block, row); start < seen; start += RUN) {
                vec sums = {0};
                FOR_VECTORS(smaller(RUN, seen - start),
                            { sums += times_weight(load(g + start + i, n), load(w + start + i, n)); });
                total += sum_lanes(sums);
            }
            means[row - top] = (real)total;
        }
        for (ptrdiff_t row = top; row < end; row++) {
            real *g = (real *)grads + row * stride;
            const real *w = (const real *)weights + row * stride;
            FOR_VECTORS(columns, {
                vec change = times_weight(load(g + i, LANES) - means[row - top], load(w + i, LANES));
                if (bias_grads) store((real *)bias_grads + row * bias_stride + i, change, n);
                store(g + i, change * scale, LANES);
            });
        }
    }
}

const AttentionKernels THIS_VARIANT(attention) = {.weigh = weigh, .unweigh = unweigh};
