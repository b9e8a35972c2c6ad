# The C layer. ext/native/threads/pool.h and kernels.h document every field.
from libc.stdint cimport uint32_t, uint64_t


cdef extern from "threads/pool.h" nogil:
    enum: POOL_MAX_THREADS
    enum: POOL_SCRATCH_BYTES

    ctypedef void (*Task)(void* job, ptrdiff_t index, void* scratch) noexcept nogil

    int pool_run(Task task, void* job, ptrdiff_t count)
    void pool_set_threads(int threads)
    int pool_threads()


cdef extern from "kernels.h" nogil:
    enum: MAX_INSTRUCTION_SETS

    ctypedef struct Product:
        ptrdiff_t m, n, k
        char* a
        ptrdiff_t a_row, a_column
        char* b
        ptrdiff_t b_row, b_column
        char* c
        ptrdiff_t c_row
        char* bias
        bint accumulate

    ctypedef void (*Map)(ptrdiff_t, void*, const void*, ptrdiff_t, const void*, ptrdiff_t) noexcept nogil

    ctypedef struct MapRows:
        ptrdiff_t rows, size
        char* data[4]
        ptrdiff_t steps[4]
        ptrdiff_t pitches[4]
        double u, v

    ctypedef struct NamedMap:
        const char* name
        void (*map)(const MapRows*) noexcept nogil
        double cost

    ctypedef struct Normaliser:
        double peak, log_sum

    ctypedef struct Kernels:
        ptrdiff_t itemsize, tile_rows, tile_columns, packed_terms
        const Kernels* unrounded
        void (*pack_b)(const Product*, void*) noexcept nogil
        void (*multiply)(const Product*, const void*) noexcept nogil
        void (*dot_rows)(const Product*) noexcept nogil
        const NamedMap* maps
        Map add
        double (*sum)(ptrdiff_t, const void*) noexcept nogil
        double (*sum_squares)(ptrdiff_t, const void*) noexcept nogil
        void (*dropout)(ptrdiff_t, void*, const void*, double, uint32_t, uint64_t, uint64_t) noexcept nogil
        Normaliser (*normaliser)(ptrdiff_t, const void*) noexcept nogil
        void (*probabilities)(ptrdiff_t, void*, const void*, Normaliser, double) noexcept nogil
        void (*log_probabilities)(ptrdiff_t, void*, const void*, Normaliser) noexcept nogil

    ctypedef struct InstructionSet:
        const char* name
        const Kernels* float32
        const Kernels* float64
        const Kernels* bfloat16
        bint is_tuned

    ptrdiff_t packed_bytes(const Kernels* kernels, ptrdiff_t k)
    int usable_instruction_sets(InstructionSet* sets)


# Single elements of either precision, so that the loops in this package need no fused types.
cdef inline double read_real(const Kernels* kernels, const char* array, ptrdiff_t index) noexcept nogil:
    return (<const float*>array)[index] if kernels.itemsize == 4 else (<const double*>array)[index]


cdef inline void write_real(const Kernels* kernels, char* array, ptrdiff_t index, double value) noexcept nogil:
    if kernels.itemsize == 4:
        (<float*>array)[index] = <float>value
    else:
        (<double*>array)[index] = value
