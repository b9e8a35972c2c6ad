/* The shared kernels. Like each .c file here, it is compiled with VECTOR_BYTES, REAL_BITS and VARIANT defined.
   Everything but the table is static, so the linker cannot give one instruction set another's code. */
#include "dots.h"
#include "dropout.h"
#include "gemm.h"
#include "interleaved.h"
#include "pack.h"
#include "pointwise.h"
#include "softmax.h"

static void multiply_block(const Product *p, const void *packed_b, Lookahead *ahead) {
    multiply_tiles(p, packed_b, p->k, ahead, 1);
}

static void multiply(const Product *p, const void *packed_b) { multiply_tiles(p, packed_b, p->k, NULL, 1); }

static void multiply_backwards(const Product *p, const void *packed_b) {
    enum { WIDTH = WIDE_VECTORS * LANES };
    Product group = *p;
    for (ptrdiff_t column = (p->n - 1) / WIDTH * WIDTH; column >= 0; column -= WIDTH) {
        group.n = smaller(WIDTH, p->n - column), group.c = p->c + column * sizeof(real);
        group.bias = p->bias ? p->bias + column * sizeof(real) : NULL;
        multiply_tiles(&group, (const real *)packed_b + column * p->k, p->k, NULL, -1);
    }
}

static const BlockKernels blocks = {
    .multiply = multiply_block,
    .multiply_backwards = multiply_backwards,
    .pack_a = pack_a,
    .store_transposed = store_transposed,
#ifdef INTERLEAVED_ROWS
    .multiply_interleaved = multiply_interleaved,
    .interleaved_rows = INTERLEAVED_ROWS,
#endif
};

const Kernels THIS_VARIANT(kernels) = {
    .variant = THIS_VARIANT(variant),
    .itemsize = sizeof(real),
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_COLUMNS,
    .packed_terms = 1,
    .blocks = &blocks,
    .pack_b = pack_b,
    .multiply = multiply,
    .dot_rows = dot_rows,
    .maps = maps,
    .add = add,
    .sum = sum,
    .sum_squares = sum_squares,
    .dropout = dropout,
    .normaliser = normaliser,
    .probabilities = probabilities,
    .log_probabilities = log_probabilities,
};
