/* The logarithm and the normal distribution on vectors, and the activations and losses made from them. */
#ifndef PYDL_ACTIVATIONS_H
#define PYDL_ACTIVATIONS_H

#include "functions.h"

/* `size` has a sign of +. */
INLINE vec with_sign_of(vec size, vec x) { return (vec)((mask)size | ((mask)x ^ (mask)absolute(x))); }

/* The m between sqrt(1/2) and sqrt(2) for which |x| = m 2^exponent, if x is a normal number. */
INLINE vec mantissa_near_one(vec x, vec *exponent) {
    const mask root_half = (mask)splat(M_SQRT1_2), shifted = (mask)absolute(x) - root_half;
#if REAL_BITS == 32
    *exponent = __builtin_convertvector(shifted >> (int)FRACTION_BITS, vec);
#else /* Few processors convert 64-bit integers in vectors. */
    *exponent = (vec)((shifted >> (int)FRACTION_BITS) + (mask)splat(EXPONENT_ROUNDER)) - EXPONENT_ROUNDER;
#endif
    return (vec)((shifted & (((real_bits)1 << FRACTION_BITS) - 1)) + root_half);
}

/* With x = m 2^e and m in [sqrt(1/2), sqrt 2): log x = e ln 2 + 2 atanh((m - 1) / (m + 1)). */
INLINE vec log_vec(vec x) {
    vec e, m = mantissa_near_one(x, &e);
    vec s = (m - 1) / (m + 1), s2 = s * s, series = splat(BY_PRECISION(2.0 / 9, 2.0 / 21));
    UNROLLED for (int power = REAL_BITS == 32 ? 7 : 19; power > 1; power -= 2) series = series * s2 + (real)2 / power;
    vec result = e * (real)M_LN2 + (s * (series * s2) + (s + s));
    return WHERE(x > 0, WHERE(x < INFINITY, result, x), WHERE(x == 0, splat(-INFINITY), splat(NAN)));
}

/* For finite x. The second term restores what rounding 1 + x lost. */
INLINE vec log1p_vec(vec x) {
    vec sum = 1 + x;
    return log_vec(sum) + WHERE(sum == 0, splat(0), (x - (sum - 1)) / sum);
}

/* For x <= EXP_LIMIT, or for EXP_LIMIT + 1. */
INLINE vec expm1_vec(vec x) { return expm1_bounded(at_least(x, splat(-80))); }

/* Fits that are good to the last place or two: erf(x) / x - 1 in x^2, up to 1, and exp(x^2) erfc(x) / t in t - 1/2,
   with t = 1 / (1 + x / 4), up to ERFC_VANISHES. */
#if REAL_BITS == 32
static const real ERF_NEAR[] = {
    0, 7.85388838e-05f, -0.000801020244f, 0.00518832868f, -0.0268538129f, 0.112835854f, -0.37612626f, 0.128379166f,
};
static const real ERFC_TAIL[] = {
    -0.208600146, 0.487961057, 0.855760998, 1.2100616, 1.39265124, 1.32386935, 1.08167534, 0.773202581, 0.488274637,
    0.273998929,
};
#else
static const real ERF_NEAR[] = {
    -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07, 1.6447424703317362e-06,
    -1.492473690741966e-05, 0.00012055294904839707, -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777,
    0.11283791670945006, -0.37612638903183543, 0.12837916709551256,
};
static const real ERFC_TAIL[] = {
    0.0016919464688452922, -0.003906985566402849, -0.0013495694123880186, 0.008348330029907336, 0.002840155521005516,
    -0.013962903403489284, -0.01172617069955807, 0.019248177471346876, 0.03863282190884741, -0.003724664928888611,
    -0.09052850069727394, -0.11649333376735903, 0.03596274663828325, 0.39117155568004763, 0.8438417066596744,
    1.2221042386962635, 1.3920874979216042, 1.3234063515102927, 1.081707662626464, 0.7732087022652453,
    0.488274364540441, 0.27399891525012277,
};
#endif

#define ERFC_VANISHES BY_PRECISION(11, 28)

/* These two are for size >= 0, and the first for one below 1. */
INLINE vec erf_near(vec size) { return size + size * POLYNOMIAL(size * size, ERF_NEAR); }

INLINE vec erfc_far(vec size) {
    size = at_most(size, splat(ERFC_VANISHES));
    /* Half of the bits have an exact square, and exp would magnify the rounding of the whole. */
    const vec high = (vec)((mask)size & -((real_bits)1 << (FRACTION_BITS / 2 + 1))), t = 4 / (4 + size);
    const vec rest = exp_bounded((high - size) * (high + size)) * t * POLYNOMIAL(t - (real)0.5, ERFC_TAIL);
    return exp_bounded(-high * high) * rest;
}

INLINE vec erfc_vec(vec x) {
    const vec size = absolute(x), tail = WHERE(size < (real)0.5, 1 - erf_near(size), erfc_far(size));
    return WHERE(x < 0, 2 - tail, tail);
}

#if REAL_BITS == 32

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

INLINE vec normal_cdf(vec x) { return 0.5 * erfc_vec(x * -M_SQRT1_2); }

#endif

INLINE vec erf_vec(vec x) {
    const vec size = absolute(x);
    const vec far = 1 - (REAL_BITS == 32 ? 2 * normal_cdf(size * -(real)M_SQRT2) : erfc_far(size));
    const vec tiny = size * (real)M_2_SQRTPI; /* Unless it is fused, the product in `erf_near` would underflow. */
    return with_sign_of(WHERE(size < 1, WHERE(size < 0x1p-100f, tiny, erf_near(size)), far), x);
}

INLINE mask is_zero(vec x) { return (mask)((mask)absolute(x) == 0); } /* Which a denormal is not. */

/* Whether x is NaN or equals `extreme`. Comparing the bits tells denormals from 0. */
INLINE mask is_extreme(vec x, vec extreme) {
    const mask bits = (mask)x, theirs = (mask)extreme;
    return (mask)((x != x) | (bits == theirs) | ((mask)absolute((vec)(bits | theirs)) == 0));
}

#include "../map_formulas.h"

#endif
