/* Transposing small squares in registers. Elements are only moved, so any bits survive. */
#ifndef PYDL_TRANSPOSE_H
#define PYDL_TRANSPOSE_H

#include "vector.h"

/* The sides that have instructions of their own. Only AVX-512 has a larger square than SQUARE. */
#if REAL_BITS == 32 && defined(__AVX2__)
#define SQUARE 8
#define LARGE_SQUARE (VECTOR_BYTES == 64 ? 16 : 8)
#else
#define SQUARE 4
#define LARGE_SQUARE 4
#endif

/* A 4 x 4 transpose within each 16 bytes of the vectors r[0] to r[3]. `mm` is the prefix of their instructions. */
#define TRANSPOSE_QUARTERS(mm, r)                                                                           \
    do {                                                                                                    \
        const __typeof__(*(r)) a = mm##_unpacklo_ps((r)[0], (r)[1]), b = mm##_unpackhi_ps((r)[0], (r)[1]);  \
        const __typeof__(*(r)) c = mm##_unpacklo_ps((r)[2], (r)[3]), d = mm##_unpackhi_ps((r)[2], (r)[3]);  \
        (r)[0] = mm##_shuffle_ps(a, c, 0x44), (r)[1] = mm##_shuffle_ps(a, c, 0xee);                         \
        (r)[2] = mm##_shuffle_ps(b, d, 0x44), (r)[3] = mm##_shuffle_ps(b, d, 0xee);                         \
    } while (0)

#if FLOAT_AVX512
/* A slot is 16 bytes of a vector. */
typedef real quad __attribute__((vector_size(16), aligned(sizeof(real)), may_alias));

INLINE vec in_every_slot(const real *from) { return (vec)_mm512_broadcast_f32x4(_mm_loadu_ps(from)); }

/* Slot j of x[i] changes places with slot i of x[j]. */
INLINE void transpose_slots(vec x[4]) {
    const vec a = _mm512_shuffle_f32x4(x[0], x[1], 0x44), b = _mm512_shuffle_f32x4(x[0], x[1], 0xee);
    const vec c = _mm512_shuffle_f32x4(x[2], x[3], 0x44), d = _mm512_shuffle_f32x4(x[2], x[3], 0xee);
    x[0] = _mm512_shuffle_f32x4(a, c, 0x88), x[1] = _mm512_shuffle_f32x4(a, c, 0xdd);
    x[2] = _mm512_shuffle_f32x4(b, d, 0x88), x[3] = _mm512_shuffle_f32x4(b, d, 0xdd);
}

/* Lane j of each slot is the sum of that slot of x[j]. It overwrites x. */
INLINE vec sum_slots(vec x[4]) {
    TRANSPOSE_QUARTERS(_mm512, x);
    return (x[0] + x[1]) + (x[2] + x[3]);
}
#endif

/* totals[j] = sum_lanes(x[j]), up to rounding. It overwrites x. */
INLINE void sum_lanes_of_four(real totals[4], vec x[4]) {
#if FLOAT_AVX512
    const vec all = sum_slots(x), halves = all + _mm512_shuffle_f32x4(all, all, 0x4e);
    _mm_storeu_ps(totals, _mm512_castps512_ps128(halves) + _mm512_extractf32x4_ps(halves, 1));
#elif FLOAT_AVX2
    TRANSPOSE_QUARTERS(_mm256, x);
    const vec halves = (x[0] + x[1]) + (x[2] + x[3]);
    _mm_storeu_ps(totals, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
#else
    UNROLLED for (int j = 0; j < 4; j++) totals[j] = sum_lanes(x[j]);
#endif
}

/* `side` is 4, SQUARE or LARGE_SQUARE. Loads that put two rows side by side do the first part of the work. */
INLINE void transpose_square(const int side, real *to, ptrdiff_t to_row, const real *from, ptrdiff_t from_row) {
#if FLOAT_AVX512
    if (side == 16) {
        UNROLLED for (int half = 0; half < 2; half++, from += 8, to += 8 * to_row) {
            __m512 rows[8];
            UNROLLED for (int i = 0; i < 8; i++) {
                const real *row = from + (i < 4 ? i : i + 4) * from_row;
                rows[i] = (__m512)_mm512_insertf64x4(_mm512_castpd256_pd512((__m256d)_mm256_loadu_ps(row)),
                                                     (__m256d)_mm256_loadu_ps(row + 4 * from_row), 1);
            }
            TRANSPOSE_QUARTERS(_mm512, rows);
            TRANSPOSE_QUARTERS(_mm512, rows + 4);
            UNROLLED for (int i = 0; i < 4; i++) {
                _mm512_storeu_ps(to + i * to_row, _mm512_shuffle_f32x4(rows[i], rows[i + 4], 0x88));
                _mm512_storeu_ps(to + (i + 4) * to_row, _mm512_shuffle_f32x4(rows[i], rows[i + 4], 0xdd));
            }
        }
        return;
    }
#endif
#if SQUARE == 8
    if (side == 8) {
        UNROLLED for (int half = 0; half < 2; half++, from += 4, to += 4 * to_row) {
            __m256 rows[4];
            UNROLLED for (int i = 0; i < 4; i++)
                rows[i] = _mm256_loadu2_m128(from + (i + 4) * from_row, from + i * from_row);
            TRANSPOSE_QUARTERS(_mm256, rows);
            UNROLLED for (int i = 0; i < 4; i++) _mm256_storeu_ps(to + i * to_row, rows[i]);
        }
        return;
    }
#endif
#if REAL_BITS == 32 && defined(__x86_64__)
    __m128 rows[4];
    UNROLLED for (int i = 0; i < 4; i++) rows[i] = _mm_loadu_ps(from + i * from_row);
    TRANSPOSE_QUARTERS(_mm, rows);
    UNROLLED for (int i = 0; i < 4; i++) _mm_storeu_ps(to + i * to_row, rows[i]);
#else
    real rows[4][4];
    UNROLLED for (int i = 0; i < 4; i++) memcpy(rows[i], from + i * from_row, sizeof rows[i]);
    UNROLLED for (int i = 0; i < 4; i++) UNROLLED for (int j = 0; j < 4; j++) to[i * to_row + j] = rows[j][i];
#endif
}

#endif
