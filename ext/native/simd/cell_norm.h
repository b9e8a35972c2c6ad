/* Layer normalisation of one row inside a recurrent cell. */
#ifndef PYDL_CELL_NORM_H
#define PYDL_CELL_NORM_H

#include "moments.h"

#define CELL_NORM_EPSILON 1e-5

/* As FOR_VECTORS, with `half` alternating between 0 and 1, so that a sum can run as two independent ones. */
#define FOR_PAIRS(size, ...)                                                \
    do {                                                                    \
        ptrdiff_t pair = 0;                                                 \
        for (; pair + 2 * LANES <= (size); pair += 2 * LANES)               \
            UNROLLED for (int half = 0; half < 2; half++) {                 \
                const ptrdiff_t i = pair + half * LANES;                    \
                const int n = LANES;                                        \
                __VA_ARGS__                                                 \
            }                                                               \
        for (ptrdiff_t i = pair; i < (size); i += LANES) {                  \
            const int n = (int)smaller(LANES, (size) - i), half = 0;        \
            __VA_ARGS__                                                     \
        }                                                                   \
    } while (0)

/* normal = (x - mean) * scale, and out = normal * gain + offset. Returns the scale, 1 / sqrt(variance + epsilon).
   `normal` may be `x`, and `out` may be `offset`. */
static real normalise_row(ptrdiff_t size, const real *x, real *normal, const real *gain, const real *offset,
                          real *out) {
    const Standardiser by = standardiser(moments_of(x, 1, size, 0, 1, CELL_NORM_EPSILON), CELL_NORM_EPSILON);
    FOR_VECTORS(size, {
        vec value = standardised(load(x + i, n), by);
        store(normal + i, value, n);
        store(out + i, value * load(gain + i, n) + load(offset + i, n), n);
    });
    return by.slope;
}

/* From `grad`, that of normalise_row's `out`: add to `gain_grad`, and replace `normal` by the gradient of x. */
static void normalise_row_backward(ptrdiff_t size, const real *grad, real *normal, real scale, const real *gain,
                                   real *gain_grad) {
    vec sums[2] = {{0}}, moments[2] = {{0}};
    FOR_PAIRS(size, {
        vec incoming = load(grad + i, n), factor = load(gain + i, n), weighted = incoming * load(normal + i, n);
        store(gain_grad + i, load(gain_grad + i, n) + weighted, n);
        sums[half] += incoming * factor;
        moments[half] += weighted * factor;
    });
    const real mean = sum_lanes(sums[0] + sums[1]) / size, moment = sum_lanes(moments[0] + moments[1]) / size;
    FOR_VECTORS(size, {
        store(normal + i, (load(grad + i, n) * load(gain + i, n) - mean - load(normal + i, n) * moment) * scale, n);
    });
}

#endif
