/* Waiting for another thread without going to sleep. */
#ifndef PYDL_SPINNING_H
#define PYDL_SPINNING_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define SPINS_PER_LOOK 64 /* At the clock, which takes longer than most waits. */
/* After this a spinning thread offers its core to others, one of whom may be the thread that it waits for. */
#define SELFISH_NANOSECONDS 10000

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline bool changes_soon(atomic_ptrdiff_t *value, ptrdiff_t old) {
    for (int spin = 0; spin < SPINS_PER_LOOK; spin++) {
        if (*value != old) return true;
        relax();
    }
    return false;
}

static inline void wait_while_equal(atomic_ptrdiff_t *value, ptrdiff_t old) {
    if (*value != old) return;
    for (int64_t start = nanoseconds(); !changes_soon(value, old);)
        if (nanoseconds() - start > SELFISH_NANOSECONDS) sched_yield();
}

#endif
