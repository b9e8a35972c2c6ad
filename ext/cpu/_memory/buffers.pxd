cimport cython


# Owns the memory of one array, and returns it to the cache when the last view has gone.
@cython.final
cdef class Buffer:
    cdef void* start
    cdef size_t size
    cdef int size_class


# It starts on a cache line. None if the system has no memory left.
cdef Buffer take_buffer(size_t size)

cdef size_t cached_size() noexcept
cdef void free_buffers() noexcept
