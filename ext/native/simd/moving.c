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

static void convert(ptrdiff_t size, void *to, const void *from, IntegerType type) {
    real *restrict out = to;
#define CONVERT(Source, formula)                        \
    for (ptrdiff_t i = 0; i < size; i++) {              \
        const Source x = ((const Source *)from)[i];     \
        out[i] = (real)(formula);                       \
    }
    switch (type) {
    case FROM_BOOL: CONVERT(uint8_t, x != 0) break;
    case FROM_UINT8: CONVERT(uint8_t, x) break;
    case FROM_INT32: CONVERT(int32_t, x) break;
    case FROM_INT64: CONVERT(int64_t, x) break;
    }
}

const MovingKernels THIS_VARIANT(moving) = {.copy = copy, .convert = convert};
