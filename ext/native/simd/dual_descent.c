/* A step of dual coordinate descent (Hsieh et al. 2008), with a classifier in each lane. */
#include "../dual_descent.h"
#include "vector.h"

#define LOOKAHEAD 12
#define LINE_VECTORS (64 / VECTOR_BYTES)

INLINE void step_strip(const int vectors, const DualStep *step, ptrdiff_t column) {
    const ptrdiff_t count = step->count, width = step->width;
    const int32_t *rows = step->rows;
    const real *values = step->values, *signs = (const real *)step->signs + column;
    real *weights = (real *)step->weights + column, *duals = (real *)step->duals + column;
    vec scores[8], changes[8], moved = {0};
    UNROLLED for (int j = 0; j < vectors; j++) scores[j] = splat(0);
    for (ptrdiff_t i = 0; i < count; i++) {
        const real *row = weights + rows[i] * width, *ahead = weights + rows[smaller(i + LOOKAHEAD, count - 1)] * width;
        UNROLLED for (int j = 0; j < vectors; j += LINE_VECTORS) __builtin_prefetch(ahead + j * LANES);
        UNROLLED for (int j = 0; j < vectors; j++) scores[j] += load(row + j * LANES, LANES) * values[i];
    }
    UNROLLED for (int j = 0; j < vectors; j++) {
        const vec y = load(signs + j * LANES, LANES), before = load(duals + j * LANES, LANES);
        const vec slope = y * (scores[j] + before * (real)step->ridge) - 1;
        const vec after = y * at_least(y * before - slope / (real)step->curvature, splat(0));
        store(duals + j * LANES, after, LANES);
        changes[j] = after - before;
        moved += absolute(changes[j]);
    }
    if (sum_lanes(moved) == 0) return;
    for (ptrdiff_t i = 0; i < count; i++) {
        real *row = weights + rows[i] * width;
        const real value = values[i];
        UNROLLED for (int j = 0; j < vectors; j++)
            store(row + j * LANES, load(row + j * LANES, LANES) + changes[j] * value, LANES);
    }
}

static void take_step(const DualStep *step) {
    for (ptrdiff_t column = 0; column < step->width; column += 8 * LANES) switch ((step->width - column) / LANES) {
        case 1: step_strip(1, step, column); break;
        case 2: step_strip(2, step, column); break;
        case 3: step_strip(3, step, column); break;
        case 4: step_strip(4, step, column); break;
        case 5: step_strip(5, step, column); break;
        case 6: step_strip(6, step, column); break;
        case 7: step_strip(7, step, column); break;
        default: step_strip(8, step, column);
    }
}

static double largest_in(ptrdiff_t width, const void *row) {
    vec peak = {0};
    for (ptrdiff_t i = 0; i < width; i += LANES) peak = at_least(peak, absolute(load((const real *)row + i, LANES)));
    real largest = 0;
    UNROLLED for (int i = 0; i < LANES; i++) largest = peak[i] > largest ? peak[i] : largest;
    return largest;
}

const DualKernels THIS_VARIANT(dual_descent) = {.lanes = LANES, .step = take_step, .largest = largest_in};
