/* exp, tanh and sigmoid on vectors, within a few units in the last place. */
#ifndef PYDL_FUNCTIONS_H
#define PYDL_FUNCTIONS_H

#include "vector.h"

#if REAL_BITS == 32
#define BY_PRECISION(single, twice) ((real)(single))
typedef uint32_t unsigned_bits __attribute__((vector_size(VECTOR_BYTES)));
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };
#else
#define BY_PRECISION(single, twice) ((real)(twice))
typedef uint64_t unsigned_bits __attribute__((vector_size(VECTOR_BYTES)));
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };
#endif

#define ALL_WHOLE BY_PRECISION(0x1p23, 0x1p52) /* From here on, every number is. */
#define EXP_LIMIT BY_PRECISION(88, 709)        /* The last whole number whose exp is finite. */

/* Adding this rounds to a whole number, and leaves that in the low bits, biased as an exponent is. */
#define EXPONENT_ROUNDER ((real)1.5 * ALL_WHOLE + EXPONENT_BIAS)

/* With the highest power's coefficient first. The even and the odd powers are separate chains. */
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, sizeof coefficients / sizeof(real))
INLINE vec polynomial(vec x, const real *coefficients, const int even_count) {
    vec odd = splat(coefficients[0]), even = splat(coefficients[1]);
    UNROLLED for (int i = 2; i < even_count; i += 2) {
        odd = odd * (x * x) + coefficients[i];
        even = even * (x * x) + coefficients[i + 1];
    }
    return odd * x + even;
}

/* For |r| <= (ln 2) / 2: in float32 a minimax fit with a relative error of 2e-8, and in float64 Taylor's series. */
INLINE vec expm1_near_zero(vec r) {
#if REAL_BITS == 32
    vec r2 = r * r, low = r * 0.166665436f + 0.5f, high = r * 0.00836652058f + 0.0416671998f;
    return ((r2 * 0.00138825227f + high) * r2 + low) * r2 + r;
#else
    static const real series[] = {
        1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040,
        1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2,
    };
    return POLYNOMIAL(r, series) * (r * r) + r;
#endif
}

/* Write x as k ln 2 + r, and return exp(r) - 1. The low bits of `*k_bits` hold k, biased as an exponent is. */
INLINE vec reduced_expm1(vec x, mask *k_bits) {
    vec shifted = x * (real)M_LOG2E + EXPONENT_ROUNDER;
    vec k = shifted - EXPONENT_ROUNDER;
    /* ln 2 in two parts, the first exact when multiplied. */
    vec r = x - k * BY_PRECISION(0.693359375, 0x1.62e42feep-1);
    r += k * BY_PRECISION(2.12194440e-4f, -0x1.a39ef35793c76p-33);
    *k_bits = (mask)shifted;
    return expm1_near_zero(r);
}

/* 2^(k + offset), for exponents from -EXPONENT_BIAS, which gives 0, to EXPONENT_BIAS + 1, which gives infinity. */
INLINE vec power_of_two(mask k_bits, int offset) {
    return (vec)(((unsigned_bits)k_bits + (unsigned_bits)((mask){0} + offset)) << (int)FRACTION_BITS);
}

/* For x <= EXP_LIMIT: past that it overflows early. Results too small for a normal number are 0. */
INLINE vec exp_bounded(vec x) {
    mask k;
    vec fraction = reduced_expm1(at_least(x, splat(-EXP_LIMIT)), &k);
    return (fraction + 1) * power_of_two(k, 0);
}

INLINE vec exp_vec(vec x) {
    mask k;
    vec fraction = reduced_expm1(clamped(x, -EXP_LIMIT, EXP_LIMIT + 1), &k);
    /* k passes the largest exponent for finite results, so a factor of two is applied apart from it. */
    vec doubled = (fraction + 1) * power_of_two(k, -1) * 2;
    return WHERE(x > 0, doubled, (fraction + 1) * power_of_two(k, 0));
}

/* exp(x) - 1 for x from -EXP_LIMIT to EXP_LIMIT, or for EXP_LIMIT + 1, which gives infinity. */
INLINE vec expm1_bounded(vec x) {
    mask k;
    vec fraction = reduced_expm1(x, &k), scale = power_of_two(k, 0);
    return fraction * scale + (scale - 1);
}

/* tanh x = e / (e + 2) with e = exp(2x) - 1, which keeps its precision near 0. */
INLINE vec tanh_vec(vec x) {
    vec e = expm1_bounded(clamped(x + x, -BY_PRECISION(20, 40), BY_PRECISION(20, 40)));
    return REAL_BITS == 32 ? e / (e + 2) : WHERE(x == 0, x, e / (e + 2));
}

INLINE vec sigmoid_vec(vec x) { return 1 / (1 + exp_bounded(at_most(-x, splat(EXP_LIMIT + (real)0.5)))); }

#endif
