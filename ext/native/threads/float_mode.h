/* Whether this thread's arithmetic takes denormals for 0, as it does in the pool's tasks. */
#ifndef PYDL_FLOAT_MODE_H
#define PYDL_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
typedef unsigned FloatMode;
#define FLUSH_DENORMALS 0x8040u
static inline FloatMode float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(FloatMode mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
typedef uint64_t FloatMode;
#define FLUSH_DENORMALS (1u << 24)
static inline FloatMode float_mode(void) {
    FloatMode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(FloatMode mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
typedef int FloatMode;
#define FLUSH_DENORMALS 0
static inline FloatMode float_mode(void) { return 0; }
static inline void set_float_mode(FloatMode mode) { (void)mode; }
#endif

/* Returns the mode to restore. Only a call that is not inlined is sure to stay between the two. */
static inline FloatMode keep_denormals(void) {
    const FloatMode mode = float_mode();
    set_float_mode(mode & ~(FloatMode)FLUSH_DENORMALS);
    return mode;
}

#endif
