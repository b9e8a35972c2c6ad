/* exp, tanh and sigmoid on vectors. float32 is within a few units in the last place; float64 calls libm. */
#ifndef PYDL_FUNCTIONS_H
#define PYDL_FUNCTIONS_H

#include "vector.h"

#if REAL_BITS == 32

/* Write x as k ln 2 + r with |r| <= (ln 2) / 2. Returns exp(r) - 1, by a minimax fit with a relative error of 2e-8.
   The low bits of `*k_bits` hold k + 127, as a float's exponent does. */
INLINE vec reduced_expm1(vec x, mask *k_bits) {
    const real rounder = 12582912.0f + 127; /* Adding 1.5 * 2^23 leaves an integer in the low bits. */
    vec shifted = x * 1.44269504088896341f + rounder;
    vec k = shifted - rounder;
    vec r = (x - k * 0.693359375f) + k * 2.12194440e-4f; /* ln 2 in two parts, the first exact when multiplied. */
    *k_bits = (mask)shifted;
    vec r2 = r * r, low = r * 0.166665436f + 0.5f, high = r * 0.00836652058f + 0.0416671998f;
    return ((r2 * 0.00138825227f + high) * r2 + low) * r2 + r;
}

/* 2^(k + offset), for exponents from -127, which gives 0, to 128, which gives infinity. */
INLINE vec power_of_two(mask k_bits, int offset) {
    typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));
    return (vec)(((bits)k_bits + (uint32_t)offset) << 23);
}

/* For x <= 88: past that it overflows early. Results too small for a normal number are 0. */
INLINE vec exp_bounded(vec x) {
    mask k;
    vec fraction = reduced_expm1(at_least(x, splat(-88.0f)), &k);
    return (fraction + 1.0f) * power_of_two(k, 0);
}

INLINE vec exp_vec(vec x) {
    mask k;
    vec fraction = reduced_expm1(clamped(x, -88, 89), &k);
    /* k reaches 128 for finite results, so a factor of two is applied apart from it. */
    vec doubled = (fraction + 1.0f) * power_of_two(k, -1) * 2.0f;
    return WHERE(x > 0, doubled, (fraction + 1.0f) * power_of_two(k, 0));
}

/* tanh x = e / (e + 2) with e = exp(2x) - 1, which keeps its precision near 0. */
INLINE vec tanh_vec(vec x) {
    mask k;
    vec fraction = reduced_expm1(clamped(x + x, -20, 20), &k);
    vec scale = power_of_two(k, 0);
    vec e = fraction * scale + (scale - 1.0f);
    return e / (e + 2.0f);
}

INLINE vec sigmoid_vec(vec x) { return 1.0f / (1.0f + exp_bounded(at_most(-x, splat(88.5f)))); }

#else

INLINE vec exp_vec(vec x) {
    for (int i = 0; i < LANES; i++) x[i] = exp(x[i]);
    return x;
}

INLINE vec exp_bounded(vec x) { return exp_vec(x); }

INLINE vec tanh_vec(vec x) {
    for (int i = 0; i < LANES; i++) x[i] = tanh(x[i]);
    return x;
}

INLINE vec sigmoid_vec(vec x) { return 1.0 / (1.0 + exp_vec(-x)); }

#endif

#endif
