/* Plain loops, which the compiler vectorises where it knows the steps. */
#include "../moving.h"

#include "vector.h"

typedef real_bits element __attribute__((may_alias));

INLINE void copy_by_steps(ptrdiff_t size, element *restrict to, ptrdiff_t to_step, const element *restrict from,
                          ptrdiff_t from_step) {
    for (ptrdiff_t i = 0; i < size; i++) to[i * to_step] = from[i * from_step];
}

static void copy(ptrdiff_t size, void *to, ptrdiff_t to_step, const void *from, ptrdiff_t from_step) {
    if (to_step == 1 && from_step == 0) copy_by_steps(size, to, 1, from, 0);
    else if (to_step == 1 && from_step == -1) copy_by_steps(size, to, 1, from, -1);
    else if (to_step == -1 && from_step == 1) copy_by_steps(size, to, -1, from, 1);
    else copy_by_steps(size, to, to_step, from, from_step);
}

static void convert(ptrdiff_t size, void *to, const void *from, ElementType type) {
    real *restrict out = to;
#define CONVERT(Source, formula)                        \
    for (ptrdiff_t i = 0; i < size; i++) {              \
        const Source x = ((const Source *)from)[i];     \
        out[i] = (real)(formula);                       \
    }
    switch (type) {
    case AS_BOOL: CONVERT(uint8_t, x != 0) break;
    case AS_UINT8: CONVERT(uint8_t, x) break;
    case AS_INT8: CONVERT(int8_t, x) break;
    case AS_INT16: CONVERT(int16_t, x) break;
    case AS_INT32: CONVERT(int32_t, x) break;
    case AS_INT64: CONVERT(int64_t, x) break;
    case AS_FLOAT32: CONVERT(float, x) break;
    }
}

/* Integers pass through int32, a block at a time, so that both steps have vector instructions. */
static int narrow(ptrdiff_t size, void *to, const void *from, ElementType type) {
    enum { BLOCK = 512 };
    typedef int32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
    const real high = type == AS_UINT8 ? 0x1p8 : type == AS_INT8 ? 0x1p7 : type == AS_INT16 ? 0x1p15 : 0x1p31;
    const real low = type == AS_UINT8 ? -1 : -high - 1;
    mask fits = ~(mask){0};
    for (ptrdiff_t start = 0; start < size; start += BLOCK) {
        const ptrdiff_t count = smaller(BLOCK, size - start);
        const real *values = (const real *)from + start;
        int32_t whole[BLOCK];
        if (type == AS_BOOL)
            for (ptrdiff_t i = 0; i < count; i++) whole[i] = values[i] != 0;
        else if (type != AS_FLOAT32)
            FOR_VECTORS(count, {
                const vec x = load(values + i, n);
                const mask is_inside = (mask)((x > low) & (x < high));
                *(words *)(whole + i) = __builtin_convertvector(choose(is_inside, x, splat(0)), words);
                fits &= is_inside;
            });
#define NARROW(Target, source) \
    for (ptrdiff_t i = 0; i < count; i++) ((Target *)to)[start + i] = (Target)source[i];
        switch (type) {
        case AS_BOOL:
        case AS_UINT8:
        case AS_INT8: NARROW(uint8_t, whole) break;
        case AS_INT16: NARROW(int16_t, whole) break;
        case AS_INT32: NARROW(int32_t, whole) break;
        case AS_INT64: NARROW(int64_t, whole) break;
        case AS_FLOAT32: NARROW(float, values) break;
        }
    }
    return sum_lanes(choose(fits, splat(0), splat(1))) == 0;
}

const MovingKernels THIS_VARIANT(moving) = {.copy = copy, .convert = convert, .narrow = narrow};
