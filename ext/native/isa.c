/* Which kernel tables this processor can run. setup.py builds the same list. */
#include "kernels.h"

#define OFFER(isa, is_tuned)                                                                        \
    do {                                                                                            \
        extern const Kernels kernels_##isa##_32, kernels_##isa##_64;                                \
        const Kernels *float32 = &kernels_##isa##_32;                                               \
        sets[count++] = (InstructionSet){#isa, float32, &kernels_##isa##_64, float32, is_tuned};    \
    } while (0)

#if defined(__x86_64__)
#include <cpuid.h>

const Kernels *bfloat16_kernels(const Kernels *float32);

/* Older compilers have no name for the feature. */
static int has_bfloat16(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx512bw") && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 5 & 1;
}
#endif

int usable_instruction_sets(InstructionSet *sets) {
    int count = 0;
#if defined(__x86_64__)
    OFFER(baseline, 1);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        OFFER(avx2, 1);
        if (__builtin_cpu_supports("avx512f")) OFFER(avx512, 1);
        if (count == 3 && has_bfloat16()) sets[2].bfloat16 = bfloat16_kernels(sets[2].float32);
    }
#elif defined(__aarch64__)
    OFFER(neon, 1);
#else
    OFFER(baseline, 0);
#endif
    return count;
}
