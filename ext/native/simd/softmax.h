/* The passes over one row of logits that softmax, cross-entropy and the softmax tree share. */
#ifndef PYDL_SOFTMAX_H
#define PYDL_SOFTMAX_H

#include "functions.h"

/* Lanes past the end read as minus infinity, which neither raises the peak nor adds to the sum. */
INLINE vec load_logits(const real *from, int n) {
    return n == LANES ? load(from, LANES) : choose(first_lanes(n), load(from, n), splat(-INFINITY));
}

static Normaliser normaliser(ptrdiff_t size, const void *logits) {
    enum { RUN = 128 * LANES };
    const real *x = logits;
    vec peaks = splat(-INFINITY);
    FOR_VECTORS(size, { peaks = at_least(peaks, load_logits(x + i, n)); });
    real peak = peaks[0];
    for (int lane = 1; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;

    double total = 0; /* A NaN logit does not affect the peak, but it makes this NaN. */
    for (ptrdiff_t start = 0; start < size; start += RUN) {
        vec sums = {0};
        FOR_VECTORS(smaller(RUN, size - start), {
            __builtin_prefetch(x + size + start + i, 0, 2); /* Probably the next row: this loop leaves memory idle. */
            sums += exp_bounded(load_logits(x + start + i, n) - peak);
        });
        total += sum_lanes(sums);
    }
    return (Normaliser){peak, log(total)};
}

static void probabilities(ptrdiff_t size, void *out, const void *logits, Normaliser by, double scale) {
    const real peak = (real)by.peak, factor = (real)(scale * exp(-by.log_sum));
    const real *x = logits;
    FOR_VECTORS(size, { store((real *)out + i, exp_bounded(load_logits(x + i, n) - peak) * factor, n); });
}

static void log_probabilities(ptrdiff_t size, void *out, const void *logits, Normaliser by) {
    const real peak = (real)by.peak, log_sum = (real)by.log_sum;
    FOR_VECTORS(size, { store((real *)out + i, (load((const real *)logits + i, n) - peak) - log_sum, n); });
}

#endif
