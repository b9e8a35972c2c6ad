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

static int narrow(ptrdiff_t size, void *to, const void *from, ElementType type) {
    typedef int32_t words __attribute__((vector_size(4 * LANES)));
    mask fits = ~(mask){0};
#define NARROW(Target, formula)                                                         \
    FOR_VECTORS(size, {                                                                 \
        typedef Target targets __attribute__((vector_size(sizeof(Target) * LANES)));    \
        const vec x = load((const real *)from + i, n);                                  \
        const targets result = __builtin_convertvector(formula, targets);               \
        memcpy((Target *)to + i, &result, n * sizeof(Target));                          \
    })
#define TRUNCATED(low, high) \
    (fits &= (mask)((x > low) & (x < high)), __builtin_convertvector(choose(fits, x, splat(0)), words))
    switch (type) {
    case AS_BOOL: NARROW(uint8_t, __builtin_convertvector((x != 0) & 1, words)); break;
    case AS_UINT8: NARROW(uint8_t, TRUNCATED(-1, 256)); break;
    case AS_INT8: NARROW(int8_t, TRUNCATED(-129, 128)); break;
    case AS_INT16: NARROW(int16_t, TRUNCATED(-32769, 32768)); break;
    case AS_INT32: NARROW(int32_t, TRUNCATED(-0x1p31f, 0x1p31f)); break;
    case AS_INT64: NARROW(int64_t, TRUNCATED(-0x1p31f, 0x1p31f)); break;
    case AS_FLOAT32: NARROW(float, x); break;
    }
    return sum_lanes(choose(fits, splat(0), splat(1))) == 0;
}

const MovingKernels THIS_VARIANT(moving) = {.copy = copy, .convert = convert, .narrow = narrow};
