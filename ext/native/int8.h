/* Products with a matrix of 8-bit weights, in float32. kernels.h has the conventions. */
#ifndef PYDL_INT8_H
#define PYDL_INT8_H

#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

enum { PANEL_ROWS = 16, QUAD = 4, ZERO_CODE = 128, MOST_EXACT = 8 };

/* W[i, j] = scales[i] (code[i, j] - ZERO_CODE) column_scales[j] + centres[j], or 0 if scales[i] is 0;
   plus exact[e, i] where j is exact_columns[e]. */
typedef struct {
    ptrdiff_t rows, columns;
    ptrdiff_t panel_rows; /* PANEL_ROWS, or 1 in a table that is only looked up. */
    const uint8_t *codes; /* (rows / panel_rows, columns / QUAD, panel_rows, QUAD), with both quotients rounded up. */
    const float *scales, *column_scales, *centres;
    ptrdiff_t exact_count;        /* At most MOST_EXACT. */
    const int64_t *exact_columns; /* (exact_count) */
    const float *exact;           /* (exact_count, rows) */
} Int8Weights;

/* out (count, stop - first) = x W[first:stop]' + bias[first:stop], for `count` rows x that `round_rows` has made. */
typedef struct {
    const Int8Weights *weights;
    ptrdiff_t first, stop, count;
    const char *rounded;
    const float *bias; /* May be NULL. */
    float *out;
    ptrdiff_t out_row;
} Int8Product;

typedef struct {
    const char *name;
    ptrdiff_t tile_rows, tile_columns;
    ptrdiff_t (*rounded_bytes)(ptrdiff_t columns); /* Of one row; a multiple of 4. */
    /* Round the rows of x (count, columns) to 8 bits, with a step for each block of a few columns. */
    void (*round_rows)(const Int8Weights *, ptrdiff_t count, const float *x, ptrdiff_t x_row, char *rounded);
    void (*multiply)(const Int8Product *);
    void (*expand_row)(const Int8Weights *, ptrdiff_t row, float *out); /* out (columns) = W[row] */
} Int8Kernels;

/* An assembler that is older than its compiler's intrinsics may not know the instruction. */
#if __has_include(<avxvnniintrin.h>)
#define BUILDS_AVX_VNNI 1
#else
#define BUILDS_AVX_VNNI 0
#endif

/* The table for the instruction set of `shared`, with its dot products if the processor has them and `may_dot`.
   It may ask the processor, which is slow in a virtual machine. */
static inline const Int8Kernels *int8_kernels(const Kernels *shared, int may_dot) {
#if defined(__x86_64__)
    extern const Int8Kernels int8_baseline_32, int8_avx2_32, int8_dot_avx2_32, int8_dot_avx512_32;
    if (shared->variant == variant_baseline_32) return &int8_baseline_32;
    if (may_dot && shared->variant == variant_avx512_32 && __builtin_cpu_supports("avx512vnni"))
        return &int8_dot_avx512_32;
#if BUILDS_AVX_VNNI
    unsigned a, b, c, d;
    if (may_dot && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1) return &int8_dot_avx2_32;
#endif
    return &int8_avx2_32;
#elif defined(__aarch64__)
    extern const Int8Kernels int8_neon_32, int8_dot_neon_32;
#if defined(__linux__)
    may_dot = may_dot && getauxval(AT_HWCAP) >> 20 & 1; /* HWCAP_ASIMDDP. Every Mac has them. */
#endif
    return may_dot ? &int8_dot_neon_32 : &int8_neon_32;
#else
    extern const Int8Kernels int8_baseline_32;
    return &int8_baseline_32;
#endif
}

#endif
