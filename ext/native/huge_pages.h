/* Memory that is read at random is much quicker on huge pages, as the TLB then covers it. */
#ifndef PYDL_HUGE_PAGES_H
#define PYDL_HUGE_PAGES_H

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

/* For the whole huge pages that lie within the memory. It is only advice, which a system may not take. */
static inline void ask_for_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    const uintptr_t page = 2 << 20, first = ((uintptr_t)start + page - 1) / page * page;
    const uintptr_t end = ((uintptr_t)start + size) / page * page;
    if (start && first < end) madvise((void *)first, end - first, MADV_HUGEPAGE);
#endif
}

#endif
