# ext/native/blocks.h documents every field.
from pydl._core.cpu._runtime.native cimport Kernels, Product


cdef extern from "fetch.h" nogil:
    enum: LINE_BYTES

    void fetch_to_read(const char* start, ptrdiff_t size)
    void fetch_to_write(char* start, ptrdiff_t size)


cdef extern from "blocks.h" nogil:
    enum: BLOCK_ROWS, INTERLEAVED_UNIT

    ctypedef struct Lookahead:
        const char* start
        Lookahead* also
        bint is_for_writing

    ctypedef struct BlockKernels:
        void (*multiply)(const Product*, const void*, Lookahead*) noexcept nogil
        void (*multiply_backwards)(const Product*, const void*) noexcept nogil
        void (*pack_a)(const Product*, void*) noexcept nogil
        void (*store_transposed)(const Product*, const void*, ptrdiff_t) noexcept nogil
        void (*multiply_interleaved)(const Product*, void*) noexcept nogil
        ptrdiff_t interleaved_rows
        void (*pair_rows)(ptrdiff_t, void*, const void*, const void*) noexcept nogil

    Lookahead lookahead_of(
        const Kernels* kernels, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const char* start, ptrdiff_t runs,
        ptrdiff_t run_bytes, ptrdiff_t stride,
    )
    const BlockKernels* block_kernels(const Kernels* shared)
