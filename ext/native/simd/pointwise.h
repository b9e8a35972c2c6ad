/* Element-wise functions of one or two arrays, and sums of one. */
#ifndef PYDL_POINTWISE_H
#define PYDL_POINTWISE_H

#include "activations.h"
#include "transcendental.h"

/* name, and the result in terms of `x`, `y` and the numbers `u`, `v`. A function of one array is handed it twice.
   A `_grad` multiplies the gradient `y` by the slope at `x`. A `_slope` is the derivative with respect to `x`. */
#define EACH_MAP(MAP)                                                             \
    MAP(add, x + y)                                                               \
    MAP(subtract, x - y)                                                          \
    MAP(multiply, x * y)                                                          \
    MAP(divide, x / y)                                                            \
    MAP(maximum, WHERE(y != y, y, at_least(x, y)))                                \
    MAP(minimum, WHERE(y != y, y, at_most(x, y)))                                 \
    MAP(is_extreme, WHERE(is_extreme(x, y), splat(1), splat(0)))                  \
    MAP(negative, -x)                                                             \
    MAP(absolute, absolute(x))                                                    \
    MAP(absolute_grad, y * sign_vec(x))                                           \
    MAP(sign, sign_vec(x))                                                        \
    MAP(square, x * x)                                                            \
    MAP(square_grad, (x + x) * y)                                                 \
    MAP(cube, x * x * x)                                                          \
    MAP(inverse_square, inverse_square(x))                                        \
    MAP(lowered_power, WHERE(x == 0, x, x - 1))                                   \
    MAP(base_for_log, WHERE(is_zero(x) & (y >= 0), splat(1), x))                  \
    MAP(reciprocal, 1 / x)                                                        \
    MAP(sqrt, square_root(x))                                                     \
    MAP(sqrt_grad, y / (x + x))                                                   \
    MAP(rsqrt, 1 / square_root(x))                                                \
    MAP(exp, exp_vec(x))                                                          \
    MAP(tanh, tanh_vec(x))                                                        \
    MAP(tanh_grad, tanh_grad(x, y))                                               \
    MAP(sigmoid, sigmoid_vec(x))                                                  \
    MAP(sigmoid_grad, sigmoid_grad(x, y))                                         \
    MAP(relu, relu_vec(x))                                                        \
    MAP(relu_grad, relu_grad(x, y))                                               \
    MAP(clamp, clamped(x, u, v))                                                  \
    MAP(clamp_grad, WHERE((x >= u) & (x <= v), y, splat(0)))                      \
    MAP(hardtanh_grad, if_between(x, u, v, y))                                    \
    MAP(threshold, WHERE(x <= u, splat(v), x))                                    \
    MAP(threshold_grad, WHERE(x <= u, splat(0), y))                               \
    MAP(scaled, x * u)                                                            \
    MAP(lerp, x + u * (y - x))                                                    \
    MAP(hardsigmoid, clamped(x + 3, 0, 6) / 6)                                    \
    MAP(hardsigmoid_grad, if_between(x, -3, 3, y / 6))                            \
    MAP(hardswish, x * (clamped(x + 3, 0, 6) / 6))                                \
    MAP(hardswish_grad, hardswish_grad(x, y))                                     \
    MAP(leaky_relu, WHERE(x > 0, x, x * y))                                       \
    MAP(leaky_relu_slope, WHERE(x > 0, splat(1), y))                              \
    MAP(elu, WHERE(x > 0, x, y * expm1_negative(at_most(x, splat(0)))))           \
    MAP(elu_slope, WHERE(x > 0, splat(1), y * exp_bounded(at_most(x, splat(0))))) \
    MAP(softplus, WHERE(x > y, x, softplus_vec(x)))                               \
    MAP(softplus_slope, WHERE(x > y, splat(1), sigmoid_vec(x)))                   \
    MAP(gelu, x * normal_cdf(x))                                                  \
    MAP(gelu_grad, y * gelu_slope(x))                                             \
    MAP(gelu_tanh, x * gelu_tanh_gate(x))                                         \
    MAP(gelu_tanh_grad, y * gelu_tanh_slope(x))                                   \
    MAP(silu, x * sigmoid_vec(x))                                                 \
    MAP(silu_grad, y * silu_slope(x))                                             \
    MAP(weighted, weighted(x, y))                                                 \
    MAP(squared_error, (x - y) * (x - y))                                         \
    MAP(squared_error_slope, 2 * (x - y))                                         \
    MAP(huber, huber(x, y))                                                       \
    MAP(huber_slope, at_most(at_least(x, -y), y))                                 \
    MAP(binary_cross_entropy, binary_cross_entropy(x, y))                         \
    MAP(binary_cross_entropy_slope, binary_cross_entropy_slope(x, y))             \
    MAP(logistic_loss, logistic_loss(x, y))                                       \
    MAP(logistic_loss_slope, sigmoid_vec(x) - y)

/* In float64 these are left to special.c or to NumPy, which is as quick as libm and keeps denormals. */
#define EACH_SINGLE_MAP(MAP)    \
    MAP(log, log_of_any(x))     \
    MAP(power, power_vec(x, y)) \
    MAP(erf, erf_vec(x))        \
    MAP(sin, sin_vec(x))        \
    MAP(cos, cos_vec(x))

#define DEFINE_MAP(name, formula)                                                                \
    static void map_##name(const MapRows *given) {                                               \
        const MapRows m = *given;                                                                \
        const real u = (real)m.u, v = (real)m.v;                                                 \
        (void)u, (void)v;                                                                        \
        for (ptrdiff_t row = 0; row < m.rows; row++) {                                           \
            const real *xs = (const real *)(m.a + row * m.a_pitch);                              \
            const real *ys = (const real *)(m.b + row * m.b_pitch);                              \
            const vec x_first = splat(*xs), y_first = splat(*ys);                                \
            FOR_VECTORS(m.size, {                                                                \
                vec x = m.a_step ? load(xs + i, n) : x_first;                                    \
                vec y = m.b_step ? load(ys + i, n) : y_first;                                    \
                (void)y;                                                                         \
                store((real *)(m.out + row * m.out_pitch) + i, formula, n);                      \
            });                                                                                  \
        }                                                                                        \
    }
EACH_MAP(DEFINE_MAP)

static void add(ptrdiff_t size, void *out, const void *a, ptrdiff_t a_step, const void *b, ptrdiff_t b_step) {
    map_add(&(MapRows){1, size, out, a, b, a_step, b_step, 0, 0, 0, 0, 0});
}

#define LIST_MAP(name, formula) {#name, map_##name},
#if REAL_BITS == 32
EACH_SINGLE_MAP(DEFINE_MAP)
#define LIST_SINGLE_MAP LIST_MAP
#else
#define LIST_SINGLE_MAP(name, formula) {#name, NULL},
#endif
static const NamedMap maps[] = {EACH_MAP(LIST_MAP) EACH_SINGLE_MAP(LIST_SINGLE_MAP){NULL, NULL}};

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
