/* Tell AddressSanitizer which parts of a block that pydl manages itself are out of bounds. Free in other builds. */
#ifndef PYDL_POISON_H
#define PYDL_POISON_H

#ifdef PYDL_SANITIZE
#include <sanitizer/asan_interface.h>
#define GUARD_BYTES 256 /* To leave between neighbours. */
#define poison(start, size) __asan_poison_memory_region(start, size)
#define unpoison(start, size) __asan_unpoison_memory_region(start, size)
#else
#define GUARD_BYTES 0
#define poison(start, size) ((void)(size))
#define unpoison(start, size) ((void)(size))
#endif

#endif
