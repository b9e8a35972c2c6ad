/* Which kernel tables this processor can run. setup.py builds the same list. */
#include "kernels.h"

#define OFFER(isa, is_tuned)                                                                  \
    do {                                                                                      \
        extern const Kernels kernels_##isa##_32, kernels_##isa##_64;                          \
        sets[count++] = (InstructionSet){#isa, &kernels_##isa##_32, &kernels_##isa##_64, is_tuned}; \
    } while (0)

int usable_instruction_sets(InstructionSet *sets) {
    int count = 0;
#if defined(__x86_64__)
    OFFER(baseline, 1);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        OFFER(avx2, 1);
        if (__builtin_cpu_supports("avx512f")) OFFER(avx512, 1);
    }
#elif defined(__aarch64__)
    OFFER(neon, 1);
#else
    OFFER(baseline, 0);
#endif
    return count;
}
