/* Products of blocks that fetch their successors' operands while they compute. kernels.h has the conventions. */
#ifndef PYDL_BLOCKS_H
#define PYDL_BLOCKS_H

#include "fetch.h"
#include "kernels.h"

#define BLOCK_ROWS 24 /* Of `a`: they stay in L1 while `b` streams past them from L2. */
#define INTERLEAVED_UNIT 4
#define STRETCH_BYTES (16 << 10) /* Of `b`: what a tile reads between one batch of prefetches and the next. */

/* Memory that is needed next: `runs` of `run_bytes` each, `stride` bytes apart. It is prefetched and never read. */
typedef struct Lookahead {
    const char *start;
    ptrdiff_t runs, run_bytes, stride, runs_per_stretch;
    struct Lookahead *also; /* NULL, or more that is fetched alongside. */
    int is_for_writing;     /* Then other cores give up their copies now, and not at each store. */
} Lookahead;

/* One that is spread over a product of the given size. */
static inline Lookahead lookahead_of(const Kernels *kernels, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const char *start,
                                     ptrdiff_t runs, ptrdiff_t run_bytes, ptrdiff_t stride) {
    enum { MAX_BYTES = 32 * LINE_BYTES }; /* More than the processor can have in flight would stall the tile. */
    if (m < 1 || n < 1 || k < 1 || runs < 1 || run_bytes < 1) return (Lookahead){0};
    const ptrdiff_t tiles = ((m - 1) / kernels->tile_rows + 1) * ((n - 1) / kernels->tile_columns + 1);
    const ptrdiff_t stretches = tiles * ((kernels->tile_columns * packed_bytes(kernels, k) - 1) / STRETCH_BYTES + 1);
    if (run_bytes > MAX_BYTES) run_bytes = MAX_BYTES; /* The processor's own prefetcher finds the rest. */
    ptrdiff_t rate = (runs - 1) / stretches + 1, limit = MAX_BYTES / run_bytes;
    return (Lookahead){start, runs, run_bytes, stride, rate < limit ? rate : limit};
}

typedef struct BlockKernels {
    /* As Kernels.multiply. It advances `ahead`. */
    void (*multiply)(const Product *, const void *packed_b, Lookahead *ahead);
    /* As Kernels.multiply, for a packed `b` that is not empty. It reads that from its end to its start, so after the
       other it begins with what is still in the caches. */
    void (*multiply_backwards)(const Product *, const void *packed_b);
    /* Copy an `a` of at most BLOCK_ROWS rows so that a_row is 1 and a_column is BLOCK_ROWS. bfloat16, whose
       products make their own copy, has none. */
    void (*pack_a)(const Product *, void *packed);
    /* Finish a product whose a @ b is in `sums`, transposed, with `pitch` elements from one row to the next.
       That is a multiple of the side of a transposed square. The product must not accumulate. */
    void (*store_transposed)(const Product *, const void *sums, ptrdiff_t pitch);
    /* For an `a` of 1 to `interleaved_rows` rows, which is copied to `scratch`. Both operands have a stride of 1 along
       k, and both k and n are multiples of INTERLEAVED_UNIT. */
    void (*multiply_interleaved)(const Product *, void *scratch);
    ptrdiff_t interleaved_rows; /* 0 for a variant that has no such kernel. */
    /* In bfloat16 alone: out[i] holds first[i] and second[i], rounded. A NULL `second` is zeros. */
    void (*pair_rows)(ptrdiff_t size, void *out, const void *first, const void *second);
} BlockKernels;

static inline const BlockKernels *block_kernels(const Kernels *shared) { return shared->blocks; }

#endif
