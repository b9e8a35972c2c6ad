cdef extern from "poison.h" nogil:
    enum: GUARD_BYTES

    void poison(const void* start, size_t size)
    void unpoison(const void* start, size_t size)
