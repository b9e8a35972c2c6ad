/* A mean and a variance, and standardising by them.

   Moments take two passes. The second sums deviations from the first's rough mean, and their squares, so a mean far
   larger than the spread costs no precision. Sums move to a double every few vectors.

   The mean of an eighth of the values is within three standard deviations of the true one, which is near enough. */
#ifndef PYDL_MOMENTS_H
#define PYDL_MOMENTS_H

#include "../norm.h"
#include "vector.h"

#define SUMMED_RUN (64 * LANES)
#define SAMPLED(runs) (((runs) + 7) / 8)

/* Between these, squares and their sums are normal float32 numbers. */
#define TINY_VARIANCE 0x1p-100
#define HUGE_VARIANCE 0x1p100

/* z = ((x * shrink - high) - low) * scale, and `slope` is dz/dx. The mean is in two parts, so that subtracting it is
   exact. `shrink` is a power of two that keeps both the difference and the scale in range. */
typedef struct {
    real shrink, high, low, scale, slope;
} Standardiser;

INLINE Standardiser standardiser(Moments moments, double epsilon) {
    const double slope = 1 / sqrt(moments.variance + epsilon);
    const int is_huge = moments.variance > HUGE_VARIANCE;
    const double shrink = is_huge ? 0x1p-64 : 1, mean = moments.mean * shrink;
    const real high = (real)mean;
    return (Standardiser){shrink, high, (real)(mean - high), (real)(is_huge ? slope * 0x1p64 : slope), (real)slope};
}

INLINE vec standardised(vec x, Standardiser by) { return ((x * by.shrink - by.high) - by.low) * by.scale; }

INLINE vec only(vec x, int n) { return n == LANES ? x : choose(first_lanes(n), x, splat(0)); }

INLINE Moments moments_from(real rough_mean, double deviations, double squares, double share) {
    const double shift = deviations * share, variance = squares * share - shift * shift;
    return (Moments){rough_mean + shift, variance < 0 ? 0 : variance};
}

/* Whether float32's sums may have overflowed, or its squares underflowed where that matters. */
INLINE int needs_doubles(Moments moments, double epsilon) {
    return REAL_BITS == 32 && !(moments.variance + epsilon > TINY_VARIANCE && moments.variance < HUGE_VARIANCE);
}

static __attribute__((noinline, cold)) Moments moments_in_doubles(const real *x, ptrdiff_t count, ptrdiff_t size,
                                                                  ptrdiff_t stride, int is_centred) {
    double total = 0, squares = 0;
    for (ptrdiff_t run = 0; is_centred && run < count; run++)
        for (ptrdiff_t i = 0; i < size; i++) total += x[run * stride + i];
    const double mean = total / ((double)count * size);
    for (ptrdiff_t run = 0; run < count; run++)
        for (ptrdiff_t i = 0; i < size; i++) squares += (x[run * stride + i] - mean) * (x[run * stride + i] - mean);
    return (Moments){mean, squares / ((double)count * size)};
}

/* The body runs for each vector at `at`, and adds to the vectors `first` and `second`, which end up in the totals.
   Two of each take turns, so that no addition waits for the one before it. */
#define SUM_PAIR(size, first_total, second_total, ...)                           \
    for (ptrdiff_t start = 0; start < (size); start += SUMMED_RUN) {             \
        vec firsts[2] = {{0}}, seconds[2] = {{0}};                               \
        FOR_VECTORS(smaller(SUMMED_RUN, (size) - start), {                       \
            const ptrdiff_t at = start + i;                                      \
            vec first = firsts[0], second = seconds[0];                          \
            __VA_ARGS__                                                          \
            firsts[0] = firsts[1], seconds[0] = seconds[1];                      \
            firsts[1] = first, seconds[1] = second;                              \
        });                                                                      \
        first_total += sum_lanes(firsts[0] + firsts[1]);                         \
        second_total += sum_lanes(seconds[0] + seconds[1]);                      \
    }

INLINE double total_of(const real *x, ptrdiff_t size) {
    double total = 0;
    for (ptrdiff_t start = 0; start < size; start += SUMMED_RUN) {
        const ptrdiff_t end = smaller(start + SUMMED_RUN, size);
        vec even = {0}, odd = {0};
        ptrdiff_t at = start;
        for (; at + 2 * LANES <= end; at += 2 * LANES) even += load(x + at, LANES), odd += load(x + at + LANES, LANES);
        FOR_VECTORS(end - at, { even += load(x + at + i, n); });
        total += sum_lanes(even + odd);
    }
    return total;
}

/* These three take `count` runs of `size` elements, `stride` apart. Unless `is_centred`, the mean is taken to be 0. */
INLINE real rough_mean_of(const real *x, ptrdiff_t count, ptrdiff_t size, ptrdiff_t stride, int is_centred) {
    double total = 0;
    for (ptrdiff_t run = 0; is_centred && run < SAMPLED(count); run++) total += total_of(x + run * stride, size);
    return (real)(total * (1 / ((double)SAMPLED(count) * size)));
}

INLINE Moments moments_around(real rough_mean, const real *x, ptrdiff_t count, ptrdiff_t size, ptrdiff_t stride,
                              int is_centred, double epsilon) {
    const double share = 1 / ((double)count * size);
    double deviations = 0, squares = 0;
    for (ptrdiff_t run = 0; run < count; run++)
        SUM_PAIR(size, deviations, squares, {
            vec deviation = only(load(x + run * stride + at, n) - rough_mean, n);
            first += deviation;
            second += deviation * deviation;
        })
    const Moments moments = moments_from(rough_mean, is_centred ? deviations : 0, squares, share);
    return needs_doubles(moments, epsilon) ? moments_in_doubles(x, count, size, stride, is_centred) : moments;
}

INLINE Moments moments_of(const real *x, ptrdiff_t count, ptrdiff_t size, ptrdiff_t stride, int is_centred,
                          double epsilon) {
    const real rough_mean = rough_mean_of(x, count, size, stride, is_centred);
    return moments_around(rough_mean, x, count, size, stride, is_centred, epsilon);
}

#endif
