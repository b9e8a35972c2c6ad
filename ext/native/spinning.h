/* Waiting for another thread without going to sleep. */
#ifndef PYDL_SPINNING_H
#define PYDL_SPINNING_H

#include <sched.h>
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

#endif
