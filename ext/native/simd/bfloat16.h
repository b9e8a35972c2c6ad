/* Rounding to bfloat16, for the files that define PAIRED. Each lane then holds two consecutive terms of a sum, the
   first in its low half. So a product of depth k is one of depth k / 2 to all that only moves lanes about, and to the
   tiles but for `add_product`.

   The instructions are written as assembly, so that only they need more than the file's instruction set. */
#ifndef PYDL_BFLOAT16_H
#define PYDL_BFLOAT16_H

#include "vector.h"

INLINE ptrdiff_t pairs_in(ptrdiff_t terms) { return (terms + 1) / 2; }

/* 2 * LANES consecutive terms, each rounded to the nearest, with ties to even. */
INLINE vec rounded(vec first, vec second) {
    vec pairs;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
    return pairs;
}

/* Lane i pairs first[i] with second[i]. */
INLINE vec paired(vec first, vec second) {
    mask order = {0};
    UNROLLED for (int i = 0; i < LANES; i++) order[i] = i | (LANES + i) << 16;
    vec pairs;
    __asm__("vpermw %2, %1, %0" : "=v"(pairs) : "v"(order), "v"(rounded(first, second)));
    return pairs;
}

/* The same from memory. A NULL `second` is zeros. */
INLINE vec load_paired(const real *first, const real *second, ptrdiff_t at, int n) {
    return paired(load(first + at, n), second ? load(second + at, n) : splat(0));
}

/* The pairs of `count` terms that lie `step` apart. Zeros fill the last vector. */
INLINE void round_line(real *to, const real *from, ptrdiff_t step, ptrdiff_t count) {
    for (; step == 1 && count >= 2 * LANES; count -= 2 * LANES, from += 2 * LANES, to += LANES)
        store(to, rounded(load(from, LANES), load(from + LANES, LANES)), LANES);
    for (ptrdiff_t start = 0; start < count; start += 2 * LANES, to += LANES) {
        const int n = (int)smaller(count - start, 2 * LANES);
        vec halves[2] = {0};
        if (step == 1) {
            halves[0] = load(from, (int)smaller(n, LANES));
            if (n > LANES) halves[1] = load(from + LANES, n - LANES);
        } else {
            for (int i = 0; i < n; i++) halves[i / LANES][i % LANES] = from[(start + i) * step];
        }
        store(to, rounded(halves[0], halves[1]), LANES);
    }
}

#endif
