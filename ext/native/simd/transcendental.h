/* The logarithm, error function, sine and cosine of any float32, within two units in the last place. */
#ifndef PYDL_TRANSCENDENTAL_H
#define PYDL_TRANSCENDENTAL_H

#include "activations.h"

#if REAL_BITS == 32

/* Arithmetic would take a denormal for 0, but its bits, read as an integer, are 2^149 times its value. */
INLINE vec log_of_any(vec x) {
    const mask size = (mask)absolute(x), is_denormal = (size > 0) & (size < 0x800000);
    const vec scaled = (vec)((mask)__builtin_convertvector(size, vec) | ((mask)x ^ size));
    return log_vec(choose(is_denormal, scaled, x)) - choose(is_denormal, splat(149 * M_LN2), splat(0));
}

/* Below 1, a minimax fit with a relative error of 1e-9. From there, the normal distribution's tail.
   Unlike the others, it takes a denormal for 0. */
INLINE vec erf_vec(vec x) {
    const vec size = absolute(x), t = x * x;
    const vec high = ((t * 7.85388838e-05f - 0.000801020244f) * t + 0.00518832868f) * t - 0.0268538129f;
    const vec near = size + size * (((high * t + 0.112835854f) * t - 0.37612626f) * t + 0.128379166f);
    const vec far = 1 - 2 * normal_cdf(size * -(real)M_SQRT2);
    const vec tiny = size * (real)M_2_SQRTPI; /* Unless it is fused, the product in `near` would underflow. */
    const vec result = WHERE(size < 1, WHERE(size < 0x1p-100f, tiny, near), far);
    return (vec)((mask)result | ((mask)x ^ (mask)size));
}

#define LARGEST_REDUCED 0x1p20f /* Up to here, the count of quarter turns times the first part of pi / 2 is exact. */

/* sin(x + quarters pi / 2). With x = k pi / 2 + r and |r| about pi / 4 at most, that is the sine or the cosine of r, or
   its negative. Both are minimax fits, with relative errors of 4e-9 at most. */
INLINE vec turned_sine(vec x, const int quarters) {
    typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
    const double rounder = 0x1.8p52;
    const doubles wide = __builtin_convertvector(at_most(absolute(x), splat(LARGEST_REDUCED)), doubles);
    const doubles k = (wide * M_2_PI + rounder) - rounder;
    const vec r = __builtin_convertvector((wide - k * 0x1.921fb544p0) - k * 0x1.0b4611a626331p-34, vec), r2 = r * r;
    const vec sine = r + r * r2 * ((r2 * -0.000195151995f + 0.0083321603f) * r2 - 0.166666552f);
    const vec cosine = 1 + r2 * (((r2 * 2.44330622e-05f - 0.00138873153f) * r2 + 0.0416666456f) * r2 - 0.5f);
    const mask turns = (mask)(__builtin_convertvector(k, vec) + (0x1p23f + quarters)); /* In the low bits. */
    const mask sign = ((turns & 2) != 0) ^ (quarters ? (mask){0} : (mask)x);
    return (vec)((mask)WHERE((turns & 1) != 0, cosine, sine) ^ (sign & INT32_MIN));
}

static __attribute__((noinline, cold)) vec with_large_angles(vec result, vec x, double (*function)(double)) {
    for (int i = 0; i < LANES; i++)
        if (fabsf(x[i]) > LARGEST_REDUCED) result[i] = (real)function(x[i]);
    return result;
}

INLINE int has_large_angles(vec x) { return sum_lanes(WHERE(absolute(x) > LARGEST_REDUCED, splat(1), splat(0))) > 0; }

INLINE vec sin_vec(vec x) {
    const vec result = WHERE(absolute(x) < 0x1p-13f, x, turned_sine(x, 0)); /* Which keeps a denormal. */
    return has_large_angles(x) ? with_large_angles(result, x, sin) : result;
}

INLINE vec cos_vec(vec x) {
    const vec result = turned_sine(x, 1);
    return has_large_angles(x) ? with_large_angles(result, x, cos) : result;
}

#endif

#endif
