#include "../sequence.h"
#include "activations.h"

INLINE real largest_lane(vec x) {
    real peak = x[0];
    UNROLLED for (int lane = 1; lane < LANES; lane++) peak = x[lane] > peak ? x[lane] : peak;
    return peak;
}

/* log(exp(a) + exp(b)), and b's share of that sum. */
INLINE vec log_add(vec a, vec b, vec *share) {
    const vec high = WHERE(a > b, a, b), low = WHERE(a > b, b, a);
    const vec ratio = exp_bounded(WHERE(low == -INFINITY, low, low - high)), total = 1 + ratio;
    *share = WHERE(a > b, ratio, splat(1)) / total;
    return high + log_vec(total);
}

static double ctc_step(const CtcState *state, void *shares, const void *log_probs, double shift) {
    const real *frame = log_probs, *is_new = state->is_new, of_blank = frame[state->blank] - (real)shift;
    real *blanks = state->blanks, *labels = state->labels;
    const vec nothing = splat(-INFINITY);
    vec peaks = nothing;
    /* From the end, so that the label before a vector is still that of the last frame. */
    for (ptrdiff_t i = state->width - LANES; i >= 0; i -= LANES) {
        vec of_labels = {0}, from_label, begun;
        UNROLLED for (int lane = 0; lane < LANES; lane++) of_labels[lane] = frame[state->ids[i + lane]];
        const vec old_blank = load(blanks + i, LANES);
        const vec before = log_add(old_blank, load(labels + i - 1, LANES), &from_label);
        const vec entry = WHERE(load(is_new + i, LANES) > 0, before, old_blank);
        const vec label = log_add(load(labels + i, LANES), entry, &begun) + (of_labels - (real)shift);
        const vec new_label = choose(first_lanes((int)smaller(state->length - i, LANES)), label, nothing);
        const vec new_blank = before + of_blank;
        store(blanks + i, new_blank, LANES);
        store(labels + i, new_label, LANES);
        store((real *)shares + i, from_label, LANES);
        store((real *)shares + state->width + i, begun, LANES);
        peaks = at_least(at_least(peaks, new_blank), new_label);
    }
    return largest_lane(peaks);
}

static void scaled_exps(ptrdiff_t size, void *out, const void *x, double scale) {
    FOR_VECTORS(size, { store((real *)out + i, exp_vec(load((const real *)x + i, n)) * (real)scale, n); });
}

static double normalise(ptrdiff_t width, void *scores, void *exps) {
    real *x = scores;
    vec peaks = splat(-INFINITY);
    for (ptrdiff_t i = 0; i < width; i += LANES) peaks = at_least(peaks, load(x + i, LANES));
    const real largest = largest_lane(peaks), peak = largest == -INFINITY ? 0 : largest;
    for (ptrdiff_t i = 0; i < width; i += LANES) {
        const vec shifted = load(x + i, LANES) - peak;
        store(x + i, shifted, LANES);
        if (exps) store((real *)exps + i, exp_bounded(shifted), LANES);
    }
    return peak;
}

static void shifted_logs(ptrdiff_t width, void *out, const void *x, const void *shifts) {
    for (ptrdiff_t i = 0; i < width; i += LANES)
        store((real *)out + i, log_vec(load((const real *)x + i, LANES)) + load((const real *)shifts + i, LANES), LANES);
}

enum { MOST_VECTORS = 6 };

INLINE void reduce_block(ptrdiff_t size, ptrdiff_t width, real *out, const real *x, const real *matrix,
                         const int vectors, const int takes_max) {
    vec totals[MOST_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] = splat(takes_max ? -INFINITY : 0);
    for (ptrdiff_t i = 0; i < size; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec row = load(matrix + i * width + v * LANES, LANES);
            totals[v] = takes_max ? at_least(totals[v], x[i] + row) : totals[v] + x[i] * row;
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) store(out + v * LANES, totals[v], LANES);
}

INLINE void reduce_rows(ptrdiff_t size, ptrdiff_t width, real *out, const real *x, const real *matrix,
                        const int takes_max) {
    ptrdiff_t j = 0;
    for (; j + MOST_VECTORS * LANES <= width; j += MOST_VECTORS * LANES)
        reduce_block(size, width, out + j, x, matrix + j, MOST_VECTORS, takes_max);
    for (; j + 3 * LANES <= width; j += 3 * LANES) reduce_block(size, width, out + j, x, matrix + j, 3, takes_max);
    for (; j < width; j += LANES) reduce_block(size, width, out + j, x, matrix + j, 1, takes_max);
}

static void sum_products(ptrdiff_t size, ptrdiff_t width, void *out, const void *x, const void *matrix) {
    reduce_rows(size, width, out, x, matrix, 0);
}

static void max_sums(ptrdiff_t size, ptrdiff_t width, void *out, const void *x, const void *matrix) {
    reduce_rows(size, width, out, x, matrix, 1);
}

const SequenceKernels THIS_VARIANT(sequence) = {
    LANES, ctc_step, scaled_exps, normalise, shifted_logs, sum_products, max_sums,
};
