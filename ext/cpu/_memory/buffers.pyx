"""Memory for host arrays, kept from one step to the next: touching fresh pages costs more than most kernels."""
cimport cython
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign

from pydl._core.buffer cimport ask_for_huge_pages
from pydl._core.cpu._gemm.blocks cimport LINE_BYTES
from pydl._core.cpu._memory.poison cimport poison, unpoison


cdef enum:
    HUGE_PAGE = 2 << 20
    CACHE_LIMIT = 512 << 20
    SIZE_CLASSES = 4 * 64

# All guarded by the GIL. A free buffer's first word points at the next one of its size class.
cdef void* free_lists[SIZE_CLASSES]
cdef size_t cached = 0


@cython.final
@cython.no_gc
@cython.freelist(4096)
cdef class Buffer:
    def __dealloc__(self):
        global cached
        if self.start == NULL or self.size > CACHE_LIMIT:
            free(self.start)
            return
        if cached + self.size > CACHE_LIMIT:
            free_buffers()
        unpoison(self.start, sizeof(void*))  # The array may have been shorter than the link.
        (<void**>self.start)[0] = free_lists[self.size_class]
        free_lists[self.size_class] = self.start
        cached += self.size
        poison(<char*>self.start + sizeof(void*), self.size - sizeof(void*))


cdef void free_buffers() noexcept:
    global cached
    cdef void* start
    for size_class in range(<int>SIZE_CLASSES):
        while free_lists[size_class] != NULL:
            start = free_lists[size_class]
            free_lists[size_class] = (<void**>start)[0]
            free(start)
    cached = 0


cdef Buffer take_buffer(size_t size):
    global cached
    # Four size classes to each doubling, so that a buffer fits next step's slightly different batch.
    cdef int shift = 0
    cdef size_t last = max(size, <size_t>LINE_BYTES) - 1
    while last >> shift >= 8:
        shift += 1
    cdef size_t units = (last >> shift) + 1
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.size = units << shift
    buffer.size_class = 4 * shift + <int>units - 5
    buffer.start = free_lists[buffer.size_class]
    if buffer.start != NULL:
        free_lists[buffer.size_class] = (<void**>buffer.start)[0]
        cached -= buffer.size
        unpoison(buffer.start, size)
        return buffer
    cdef size_t alignment = HUGE_PAGE if size >= HUGE_PAGE else LINE_BYTES
    if posix_memalign(&buffer.start, alignment, buffer.size) != 0:
        buffer.start = NULL
        return None
    if size >= HUGE_PAGE:
        ask_for_huge_pages(buffer.start, buffer.size)
    poison(<char*>buffer.start + size, buffer.size - size)
    return buffer


cdef size_t cached_size() noexcept:
    return cached
