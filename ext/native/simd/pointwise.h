/* Element-wise functions of one or two arrays, and the sum of squares. */
#ifndef PYDL_POINTWISE_H
#define PYDL_POINTWISE_H

#include "functions.h"

/* name, and the result in terms of `x` and `y`. A function of one array is handed that array twice. */
#define EACH_MAP(MAP)                         \
    MAP(add, x + y)                           \
    MAP(subtract, x - y)                      \
    MAP(multiply, x * y)                      \
    MAP(divide, x / y)                        \
    MAP(negative, -x)                         \
    MAP(absolute, absolute(x))                \
    MAP(sqrt, square_root(x))                 \
    MAP(exp, exp_vec(x))                      \
    MAP(tanh, tanh_vec(x))                    \
    MAP(sigmoid, sigmoid_vec(x))              \
    MAP(relu, relu_vec(x))                    \
    MAP(absolute_grad, y * sign_vec(x))       \
    MAP(sqrt_grad, y / (x + x))               \
    MAP(tanh_grad, tanh_grad(x, y))           \
    MAP(sigmoid_grad, sigmoid_grad(x, y))     \
    MAP(relu_grad, relu_grad(x, y))

#define DEFINE_MAP(name, formula)                                                                            \
    static void map_##name(ptrdiff_t size, void *out, const void *a, ptrdiff_t a_step, const void *b,        \
                           ptrdiff_t b_step) {                                                               \
        const real *xs = a, *ys = b;                                                                         \
        const vec x_first = splat(*xs), y_first = splat(*ys);                                                \
        FOR_VECTORS(size, {                                                                                  \
            vec x = a_step ? load(xs + i, n) : x_first, y = b_step ? load(ys + i, n) : y_first;              \
            (void)y;                                                                                         \
            store((real *)out + i, formula, n);                                                              \
        });                                                                                                  \
    }
EACH_MAP(DEFINE_MAP)

#define LIST_MAP(name, formula) {#name, map_##name},
static const NamedMap maps[] = {EACH_MAP(LIST_MAP){NULL, NULL}};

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
