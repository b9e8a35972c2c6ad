# Memory that grows without the GIL.
from libc.stdlib cimport realloc


cdef extern from "huge_pages.h" nogil:
    void ask_for_huge_pages(void* start, size_t size)


cdef struct Buffer:
    char* start
    size_t size


cdef inline void* grown(Buffer* buffer, size_t size) noexcept nogil:
    """The buffer's memory, with its contents and at least `size` bytes, or NULL if there is none to be had."""
    cdef void* moved
    if size >= buffer.size:
        size += size // 4 + 256
        moved = realloc(buffer.start, size)
        if not moved:
            return NULL
        buffer[0] = Buffer(<char*>moved, size)
    return buffer.start
