/* The one step in which the int8 kernels differ: each 32-bit lane adds the products of four codes with four inputs.

   A block is the run of inputs that share a step. Its sums are integers, and are then scaled and added as floats.
   With HAS_DOT, one instruction adds the four products in 32 bits. Without, each half of a lane adds two in 16 bits,
   which takes half the multiplications of widening every time. Nothing saturates: of the 8 inputs that meet in such a
   half, the positive ones add up to at most 128, and so do the negative ones, and 128 * 255 < 2^15.

   x86's dot products are written as assembly, so that only they need more than the file's instruction set. A test
   defines EMULATES_DOT, to run the tiles of any width on any processor. */
#ifndef PYDL_INT8_QUADS_H
#define PYDL_INT8_QUADS_H

#include "../int8.h"
#include "vector.h"

#if HAS_DOT
enum { BLOCK = 32, LARGEST_INPUT = 127 };
#else
enum { BLOCK = 16, LARGEST_INPUT = 124 }; /* Of such a sum, to which rounding adds up to 8 halves. */
#endif

/* NEON multiplies signed bytes with signed ones, so there a code loses its offset as it is loaded. */
#define SIGNS_CODES (HAS_DOT && VECTOR_BYTES == 16)

typedef int32_t unaligned_mask __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t signed_halves __attribute__((vector_size(VECTOR_BYTES)));

INLINE mask load_codes(const uint8_t *from) {
    const mask codes = *(const unaligned_mask *)from;
    return SIGNS_CODES ? codes ^ (int32_t)0x80808080 : codes;
}

INLINE mask add_quad(mask sums, mask codes, mask inputs, int is_first) {
#if HAS_DOT
    if (is_first) sums = (mask){0};
#if EMULATES_DOT
    for (int i = 0; i < LANES; i++)
        for (int shift = 0; shift < 32; shift += 8) {
            const uint8_t code = codes[i] >> shift;
            sums[i] += (SIGNS_CODES ? (int8_t)code : code) * (int8_t)(inputs[i] >> shift);
        }
#elif defined(__aarch64__)
    sums = (mask)vdotq_s32((int32x4_t)sums, (int8x16_t)codes, (int8x16_t)inputs);
#elif VECTOR_BYTES == 64
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(inputs));
#else
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(inputs));
#endif
    return sums;
#elif FLOAT_AVX2
    /* In the order written, since the tile fills all 16 registers. */
    mask pairs;
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs) : "x"(codes), "x"(inputs));
    if (is_first) return pairs;
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(pairs));
    return sums;
#else
    const halves even = (halves)((signed_halves)((halves)inputs << 8) >> 8), odd = (halves)((signed_halves)inputs >> 8);
    const halves pairs = ((halves)codes & 255) * even + ((halves)codes >> 8) * odd;
    return (mask)(is_first ? pairs : pairs + (halves)sums);
#endif
}

INLINE vec sums_as_floats(mask sums) {
#if !HAS_DOT && FLOAT_AVX2
    static const halves ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    __asm__ volatile("vpmaddwd %1, %0, %0" : "+x"(sums) : "m"(ones));
#elif !HAS_DOT
    typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));
    sums = (sums >> 16) + ((mask)((bits)sums << 16) >> 16);
#endif
    return __builtin_convertvector(sums, vec);
}

typedef real quarter __attribute__((vector_size(16)));
typedef int32_t quarter_bits __attribute__((vector_size(16)));
typedef union {
    vec whole;
    quarter parts[VECTOR_BYTES / 16];
} Quarters;

INLINE quarter larger(quarter a, quarter b) {
#if defined(__x86_64__)
    return _mm_max_ps(a, b);
#else
    const quarter_bits is_a = a > b;
    return (quarter)((is_a & (quarter_bits)a) | (~is_a & (quarter_bits)b));
#endif
}

INLINE quarter neighbours(quarter x) { return (quarter){x[1], x[0], x[3], x[2]}; }

/* What LARGEST_INPUT has to stand for in a block. */
INLINE real block_bound(const vec x[BLOCK / LANES]) {
    Quarters sizes = {absolute(x[0])};
#if HAS_DOT
    UNROLLED for (int i = 1; i < BLOCK / LANES; i++) sizes.whole = at_least(sizes.whole, absolute(x[i]));
    quarter size = sizes.parts[0];
    UNROLLED for (int i = 1; i < VECTOR_BYTES / 16; i++) size = larger(size, sizes.parts[i]);
    size = larger(size, neighbours(size));
    return size[0] > size[2] ? size[0] : size[2];
#else
    /* The larger of the positive and the negative sum is (sum |x| + |sum x|) / 2. */
    Quarters sums = {x[0]};
    UNROLLED for (int i = 1; i < BLOCK / LANES; i++) sizes.whole += absolute(x[i]), sums.whole += x[i];
    quarter size = sizes.parts[0], sum = sums.parts[0];
    UNROLLED for (int i = 1; i < VECTOR_BYTES / 16; i++) size += sizes.parts[i], sum += sums.parts[i];
    size += neighbours(size), sum += neighbours(sum);
    size += (quarter)((quarter_bits)sum & INT32_MAX);
    return (size[0] > size[2] ? size[0] : size[2]) / 2;
#endif
}

INLINE void store_low_bytes(int8_t *to, mask x) {
#if FLOAT_AVX512
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)x));
#elif FLOAT_AVX2
    const __m256i quads = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64((__m128i *)to,
                     _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1)));
#else
    typedef int8_t bytes __attribute__((vector_size(LANES)));
    const bytes low = __builtin_convertvector(x, bytes);
    memcpy(to, &low, LANES);
#endif
}

#endif
