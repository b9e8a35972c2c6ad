/* Ask for the cache lines of a run of memory all at once: met one by one, each would stall the work. */
#ifndef PYDL_FETCH_H
#define PYDL_FETCH_H

#include <stddef.h>

#define LINE_BYTES 64

/* To gcc, a function that only prefetches does nothing, so it drops the calls unless it has already inlined them. */
#define HAS_AN_EFFECT() __asm__ volatile("")

static inline void fetch_to_read(const char *start, ptrdiff_t bytes) {
    HAS_AN_EFFECT();
    for (ptrdiff_t byte = 0; byte < bytes; byte += LINE_BYTES) __builtin_prefetch(start + byte);
}

static inline void fetch_to_write(char *start, ptrdiff_t bytes) {
    HAS_AN_EFFECT();
    for (ptrdiff_t byte = 0; byte < bytes; byte += LINE_BYTES)
#if defined(__x86_64__)
        __asm__("prefetchw %0" : : "m"(start[byte])); /* For baseline x86-64, the builtin asks only to read. */
#else
        __builtin_prefetch(start + byte, 1);
#endif
}

/* Runs, `pitch` bytes apart, that go to the second cache `lines` at a time. For runs too long to ask for at once. */
typedef struct {
    const char *run;
    ptrdiff_t runs, run_bytes, pitch, lines;
    ptrdiff_t fetched; /* Bytes of the first run. */
} Trickle;

static inline void fetch_lines(Trickle *t) {
    for (ptrdiff_t left = t->lines; left > 0 && t->runs > 0; left--) {
        __builtin_prefetch(t->run + t->fetched, 0, 2);
        t->fetched += LINE_BYTES;
        if (t->fetched >= t->run_bytes) t->run += t->pitch, t->runs--, t->fetched = 0;
    }
}

#endif
