/* The logarithm and the normal distribution on vectors, and the activations and losses made from them. */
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
DEFINE_BY_LANES(erf_vec, erf(x))
DEFINE_BY_LANES(normal_cdf, 0.5 * erfc(-x * M_SQRT1_2))

#endif

INLINE mask is_zero(vec x) { return (mask)((mask)absolute(x) == 0); } /* Which a denormal is not. */

/* Whether x is NaN or equals `extreme`. Comparing the bits tells denormals from 0. */
INLINE mask is_extreme(vec x, vec extreme) {
    const mask bits = (mask)x, theirs = (mask)extreme;
    return (mask)((x != x) | (bits == theirs) | ((mask)absolute((vec)(bits | theirs)) == 0));
}

#include "../map_formulas.h"

#endif
