/* Dropout whose mask is a hash of the seed and the position: it is the same for any instruction set, precision
   and thread count, and backward recomputes it instead of storing it. */
#ifndef PYDL_DROPOUT_H
#define PYDL_DROPOUT_H

#include "vector.h"

typedef uint32_t hashes __attribute__((vector_size(LANES * sizeof(uint32_t))));

INLINE hashes scramble(hashes x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

/* [first, first + size) must not cross a multiple of 2^32. */
static void dropout(ptrdiff_t size, void *out, const void *x, double scale, uint32_t threshold, uint64_t seed,
                    uint64_t first) {
    uint32_t low_key = (uint32_t)seed, high_key = (uint32_t)(seed >> 32) + (uint32_t)(first >> 32) * 0x9e3779b9u;
    hashes position = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) position[lane] = (uint32_t)first + lane;
    FOR_VECTORS(size, {
        hashes draw = scramble(scramble((position + (uint32_t)i) ^ low_key) + high_key);
        vec factor = choose(__builtin_convertvector(draw >= threshold, mask), splat((real)scale), splat(0));
        store((real *)out + i, load((const real *)x + i, n) * factor, n);
    });
}

#endif
