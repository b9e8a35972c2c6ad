/* The vector kernels: a table of functions for each variant, that is, each instruction set and precision.
   `Kernels` holds those that many ops share. A family that only one op needs has a header and a table of its own.

   A `void *` points at elements of the table's precision, and strides count elements. Kernels trust their
   arguments, run on the calling thread and allocate nothing. Arguments do not alias unless stated. */
#ifndef PYDL_KERNELS_H
#define PYDL_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* c (m, n) = a (m, k) @ b (k, n), plus c's old value if `accumulate`, else plus `bias` (n) unless it is NULL. */
typedef struct {
    ptrdiff_t m, n, k;
    char *a;
    ptrdiff_t a_row, a_column;
    char *b;
    ptrdiff_t b_row, b_column;
    char *c;
    ptrdiff_t c_row;
    char *bias;
    int accumulate;
} Product;

/* out[i] = f(a[i * a_step], b[i * b_step]) with steps of 0 or 1. `out` may be `a` or `b`. */
typedef void (*Map)(ptrdiff_t size, void *out, const void *a, ptrdiff_t a_step, const void *b, ptrdiff_t b_step);

/* The same for several rows, and for any function of maps.h. */
typedef struct {
    ptrdiff_t rows, size;
    char *data[4]; /* The result, then `a`, `b` and `c`. A function of fewer tensors is handed one of them again. */
    ptrdiff_t steps[4], pitches[4]; /* A pitch is in bytes. */
    double u, v;
} MapRows;

typedef struct {
    const char *name;
    void (*map)(const MapRows *); /* NULL if only the other precision has it. */
    double cost;                  /* Of an element, for the pool. */
} NamedMap;

/* log(sum(exp(x))) = peak + log_sum, kept apart so that huge logits lose no precision. */
typedef struct {
    double peak, log_sum;
} Normaliser;

typedef struct Kernels {
    int variant;
    ptrdiff_t itemsize;
    ptrdiff_t tile_rows, tile_columns;
    /* The bfloat16 table is the float32 one, which is its `unrounded`, but for `pack_b`, `multiply` and `blocks`.
       It packs two terms of a sum in each element. The others have NULL, and pack one. */
    const struct Kernels *unrounded;
    ptrdiff_t packed_terms;
    const struct BlockKernels *blocks;

    /* Copy `b` as consecutive panels, each a contiguous (k / packed_terms, tile_columns). The last is padded to that
       width. */
    void (*pack_b)(const Product *, void *packed);
    /* Except in bfloat16, `packed_b` may be NULL, to read `b` itself, which must then have a column stride of 1. */
    void (*multiply)(const Product *, const void *packed_b);
    /* For a few rows of `a`, when both operands have a stride of 1 along k. Nothing is packed. */
    void (*dot_rows)(const Product *);

    const NamedMap *maps; /* Ends with a NULL name. */
    Map add;
    double (*sum)(ptrdiff_t size, const void *x); /* In double precision. */
    double (*sum_squares)(ptrdiff_t size, const void *x);
    /* out[i] = x[i] * scale, or 0 where a hash of (seed, first + i) falls below `threshold`. */
    void (*dropout)(ptrdiff_t size, void *out, const void *x, double scale, uint32_t threshold, uint64_t seed,
                    uint64_t first);

    Normaliser (*normaliser)(ptrdiff_t size, const void *logits);
    /* out = scale * softmax(logits) and out = log_softmax(logits). `out` may be `logits`. */
    void (*probabilities)(ptrdiff_t size, void *out, const void *logits, Normaliser, double scale);
    void (*log_probabilities)(ptrdiff_t size, void *out, const void *logits, Normaliser);
} Kernels;

/* Of one column of a packed `b` with `k` rows. */
static inline ptrdiff_t packed_bytes(const Kernels *kernels, ptrdiff_t k) {
    return (kernels->packed_terms == 2 ? (k + 1) / 2 : k) * kernels->itemsize;
}

/* setup.py compiles each simd/<family>.c once for each of these, with VARIANT defined. */
#if defined(__x86_64__)
#define EACH_VARIANT(DO, x) \
    DO(x, baseline_32) DO(x, baseline_64) DO(x, avx2_32) DO(x, avx2_64) DO(x, avx512_32) DO(x, avx512_64)
#elif defined(__aarch64__)
#define EACH_VARIANT(DO, x) DO(x, neon_32) DO(x, neon_64)
#else
#define EACH_VARIANT(DO, x) DO(x, baseline_32) DO(x, baseline_64)
#endif

#define NAME_OF(prefix, variant) prefix##_##variant
#define EXPANDED_NAME_OF(prefix, variant) NAME_OF(prefix, variant)
#define LIST_NAME(prefix, variant) NAME_OF(prefix, variant),
#define LIST_ADDRESS(prefix, variant) &NAME_OF(prefix, variant),
enum { EACH_VARIANT(LIST_NAME, variant) };

/* In simd/: the name of this variant's copy of a table. */
#define THIS_VARIANT(family) EXPANDED_NAME_OF(family, VARIANT)

/* In a family's header: define `<family>_kernels(shared)`, which gives its table for the variant of `shared`. */
#define DECLARE_FAMILY(Table, family)                                              \
    static inline const Table *family##_kernels(const Kernels *shared) {           \
        extern const Table EACH_VARIANT(LIST_NAME, family) family##_end_of_list;   \
        (void)sizeof family##_end_of_list;                                         \
        static const Table *const tables[] = {EACH_VARIANT(LIST_ADDRESS, family)}; \
        return tables[shared->variant];                                            \
    }

typedef struct {
    const char *name;
    const Kernels *float32, *float64;
    const Kernels *bfloat16; /* Or `float32` again, on a processor without its instructions. */
    int is_tuned; /* False on a processor family that the tiles were not designed for. */
} InstructionSet;

#define MAX_INSTRUCTION_SETS 3

/* List what this processor can run, slowest first, and return how many. */
int usable_instruction_sets(InstructionSet *sets);

#endif
