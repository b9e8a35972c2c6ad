/* Element-wise functions of up to three arrays, and sums of one. */
#ifndef PYDL_POINTWISE_H
#define PYDL_POINTWISE_H

#include "../maps.h"
#include "transcendental.h"

/* In float64 these are left to NumPy, which is as quick as libm and keeps denormals. */
#define EACH_SINGLE_MAP           \
    VALUE(log, log_of_any(x))     \
    VALUE(power, power_vec(a, b)) \
    VALUE(sin, sin_vec(x))        \
    VALUE(cos, cos_vec(x))

#define ROW_OF(operand) ((real *)(m.data[operand] + row * m.pitches[operand]))

#define VALUE(name, formula)                                                            \
    static void map_##name(const MapRows *given) {                                      \
        const MapRows m = *given;                                                       \
        const real u = (real)m.u, v = (real)m.v;                                        \
        (void)u, (void)v;                                                               \
        for (ptrdiff_t row = 0; row < m.rows; row++) {                                  \
            const real *as = ROW_OF(1), *bs = ROW_OF(2), *cs = ROW_OF(3);               \
            const vec a_first = splat(*as), b_first = splat(*bs), c_first = splat(*cs); \
            FOR_VECTORS(m.size, {                                                       \
                const vec a = m.steps[1] ? load(as + i, n) : a_first;                   \
                const vec b = m.steps[2] ? load(bs + i, n) : b_first;                   \
                const vec c = m.steps[3] ? load(cs + i, n) : c_first;                   \
                MAP_OPERANDS(vec);                                                      \
                store(ROW_OF(0) + i, formula, n);                                       \
            });                                                                         \
        }                                                                               \
    }
EACH_VECTOR_MAP
#if REAL_BITS == 32
EACH_SINGLE_MAP
#endif
#undef VALUE

static void by_elements(const MapRows m, double (*function)(double, double, double)) {
    for (ptrdiff_t row = 0; row < m.rows; row++)
        for (ptrdiff_t i = 0; i < m.size; i++)
            ROW_OF(0)[i] = function(ROW_OF(1)[i * m.steps[1]], ROW_OF(2)[i * m.steps[2]], ROW_OF(3)[i * m.steps[3]]);
}

#define VALUE(name, formula)                       \
    double special_##name(double, double, double); \
    static void map_##name(const MapRows *given) { by_elements(*given, special_##name); }
EACH_SPECIAL_MAP
#undef VALUE

static const NamedMap maps[] = {
#define VALUE(name, formula) {#name, map_##name, 0.5},
    EACH_VECTOR_MAP
#if REAL_BITS == 64
#undef VALUE
#define VALUE(name, formula) {#name, NULL, 0},
#endif
    EACH_SINGLE_MAP
#undef VALUE
#define VALUE(name, formula) {#name, map_##name, 100},
    EACH_SPECIAL_MAP
#undef VALUE
    {NULL, NULL, 0},
};

static void add(ptrdiff_t size, void *out, const void *a, ptrdiff_t a_step, const void *b, ptrdiff_t b_step) {
    map_add(&(MapRows){1, size, {out, (char *)a, (char *)b, (char *)b}, {1, a_step, b_step, 0}, {0}, 0, 0});
}

/* Long runs go by halves, so that float64's error does not grow with `size` either. */
static double sum(ptrdiff_t size, const void *values) {
    enum { WIDTH = VECTOR_BYTES / sizeof(double), CHAINS = 4, STEP = CHAINS * WIDTH, RUN = 64 * STEP };
    const real *x = values, *end = x + size;
    if (size > RUN) {
        const ptrdiff_t half = size / (2 * STEP) * STEP;
        return sum(half, x) + sum(size - half, x + half);
    }
    double total = 0;
    if (size >= WIDTH) {
        wide_vec sums[CHAINS] = {{0}};
        for (; end - x >= STEP; x += STEP)
            UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] += load_wide(x + i * WIDTH);
        for (; end - x >= WIDTH; x += WIDTH) sums[0] += load_wide(x);
        const wide_vec all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        UNROLLED for (int lane = 0; lane < WIDTH; lane += 2) total += all[lane] + all[lane + 1];
    }
    while (x < end) total += *x++;
    return total;
}

/* Short runs are summed in vectors and the runs in double precision, so the error does not grow with `size`. */
static double sum_squares(ptrdiff_t size, const void *values) {
    enum { CHAINS = 4, RUN = 64 * CHAINS * LANES };
    double total = 0;
    for (ptrdiff_t start = 0; start < size; start += RUN) {
        const real *x = (const real *)values + start, *end = x + smaller(RUN, size - start);
        vec sums[CHAINS] = {{0}};
        for (; end - x >= CHAINS * LANES; x += CHAINS * LANES)
            UNROLLED for (int chain = 0; chain < CHAINS; chain++) {
                vec value = load(x + chain * LANES, LANES);
                sums[chain] += value * value;
            }
        FOR_VECTORS(end - x, { sums[0] += load(x + i, n) * load(x + i, n); });
        total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total;
}

#endif
