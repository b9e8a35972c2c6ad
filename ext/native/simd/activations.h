/* The activations and element-wise losses beyond those of functions.h, with their slopes. */
#ifndef PYDL_ACTIVATIONS_H
#define PYDL_ACTIVATIONS_H

#include "functions.h"

#if REAL_BITS == 32

/* The m between sqrt(1/2) and sqrt(2) for which |x| = m 2^exponent, if x is a normal number. */
INLINE vec mantissa_near_one(vec x, vec *exponent) {
    const int32_t root_half = 0x3f3504f3;
    const mask shifted = (mask)absolute(x) - root_half;
    *exponent = __builtin_convertvector(shifted >> 23, vec);
    return (vec)((shifted & 0x7fffff) + root_half);
}

/* With x = m 2^e and m in [sqrt(1/2), sqrt 2): log x = e ln 2 + 2 atanh((m - 1) / (m + 1)). */
INLINE vec log_vec(vec x) {
    vec e, m = mantissa_near_one(x, &e);
    vec s = (m - 1) / (m + 1), s2 = s * s;
    vec series = (((s2 * (2.0f / 9) + 2.0f / 7) * s2 + 2.0f / 5) * s2 + 2.0f / 3) * s2;
    vec result = e * 0.693147180559945309f + (s * series + (s + s));
    return WHERE(x > 0, WHERE(x < INFINITY, result, x), WHERE(x == 0, splat(-INFINITY), splat(NAN)));
}

/* For finite x. The second term restores what rounding 1 + x lost. */
INLINE vec log1p_vec(vec x) {
    vec sum = 1 + x;
    return log_vec(sum) + WHERE(sum == 0, splat(0), (x - (sum - 1)) / sum);
}

/* For x <= 0. */
INLINE vec expm1_negative(vec x) {
    mask k;
    vec fraction = reduced_expm1(at_least(x, splat(-80.0f)), &k), scale = power_of_two(k, 0);
    return fraction * scale + (scale - 1.0f);
}

/* P(Z < x) for a standard normal Z. The tail beyond |x| is exp(-x^2 / 2) t p(t) with t = 1 / (1 + 0.3 |x|),
   where p is a minimax fit with a relative error of 1.5e-7 for |x| up to 14. */
INLINE vec normal_cdf(vec x) {
    vec t = 1 / (1 + 0.3f * absolute(x)), t2 = t * t;
    vec high = (t * 0.0356762446f - 0.157209367f) * t2 + (t * 0.206364587f - 0.0536940508f);
    vec low = (t * 0.128567234f + 0.0999117643f) * t2 + (t * 0.120754234f + 0.119629279f);
    vec tail = exp_bounded(-0.5f * x * x) * t * (high * (t2 * t2) + low);
    return WHERE(x > 0, 1 - tail, tail);
}

#else

#define DEFINE_BY_LANES(name, formula)         \
    INLINE vec name(vec lanes) {               \
        for (int i = 0; i < LANES; i++) {      \
            const double x = lanes[i];         \
            lanes[i] = formula;                \
        }                                      \
        return lanes;                          \
    }
DEFINE_BY_LANES(log_vec, log(x))
DEFINE_BY_LANES(log1p_vec, log1p(x))
DEFINE_BY_LANES(expm1_negative, expm1(x))
DEFINE_BY_LANES(normal_cdf, 0.5 * erfc(-x * M_SQRT1_2))

#endif

INLINE vec softplus_vec(vec x) { return relu_vec(x) + log1p_vec(exp_bounded(-absolute(x))); }

INLINE vec gelu_slope(vec x) { return normal_cdf(x) + x * (real)0.398942280401432678 * exp_bounded((real)-0.5 * x * x); }

/* GELU's tanh form is x sigmoid(u), with u = 2 sqrt(2 / pi) (x + 0.044715 x^3). */
#define GELU_LINEAR ((real)1.59576912160573071)
#define GELU_CUBIC ((real)(1.59576912160573071 * 0.044715))
INLINE vec gelu_tanh_gate(vec x) { return sigmoid_vec(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }
INLINE vec gelu_tanh_slope(vec x) {
    x = clamped(x, -30, 30); /* The gate has saturated, and x^2 would overflow. */
    vec gate = gelu_tanh_gate(x);
    return gate + x * gate * (1 - gate) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x);
}

INLINE vec silu_slope(vec x) {
    vec gate = sigmoid_vec(x);
    return gate * (1 + x * (1 - gate));
}

INLINE vec if_between(vec x, real low, real high, vec y) { return WHERE((x <= low) | (x >= high), splat(0), y); }
INLINE vec hardswish_grad(vec x, vec g) { return WHERE(x >= 3, g, if_between(x, -3, 3, g * (x / 3 + (real)0.5))); }

/* Whether x is NaN or equals `extreme`. Comparing the bits tells denormals from 0. */
INLINE mask is_extreme(vec x, vec extreme) {
    const mask bits = (mask)x, theirs = (mask)extreme;
    return (mask)((x != x) | (bits == theirs) | ((mask)absolute((vec)(bits | theirs)) == 0));
}

/* x * weight, where a weight of 0 cancels an infinity, though not a NaN. */
INLINE vec weighted(vec x, vec weight) {
    return WHERE(is_zero(weight) & (mask)(absolute(x) == INFINITY), splat(0), x * weight);
}

/* As in PyTorch, each logarithm is at least -100, and the slope's divisor at least 1e-12. */
INLINE vec floored(vec logarithm) { return at_least(logarithm, splat(-100)); }
INLINE vec binary_cross_entropy(vec p, vec y) { return (y - 1) * floored(log1p_vec(-p)) - y * floored(log_vec(p)); }
INLINE vec binary_cross_entropy_slope(vec p, vec y) { return (p - y) / at_least(p * (1 - p), splat(1e-12f)); }

/* Selecting, not adding max(x, 0), keeps the tiny loss of a confident and right answer. */
INLINE vec logistic_loss(vec x, vec y) {
    return weighted(x, WHERE(x > 0, 1 - y, -y)) + log1p_vec(exp_bounded(-absolute(x)));
}

INLINE vec huber(vec error, vec limit) {
    vec size = absolute(error);
    return WHERE(size < limit, (real)0.5 * size * size, limit * (size - (real)0.5 * limit));
}

#endif
