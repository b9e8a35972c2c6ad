/* The shared kernels. Like each .c file here, it is compiled with VECTOR_BYTES, REAL_BITS and VARIANT defined.
   Everything but the table is static, so the linker cannot give one instruction set another's code. */
#include "dropout.h"
#include "gemm.h"
#include "interleaved.h"
#include "pack.h"
#include "pointwise.h"
#include "softmax.h"

const Kernels THIS_VARIANT(kernels) = {
    .variant = THIS_VARIANT(variant),
    .itemsize = sizeof(real),
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_COLUMNS,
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

const BlockKernels THIS_VARIANT(block) = {
    .multiply = multiply_block,
    .multiply_backwards = multiply_backwards,
    .pack_a = pack_a,
    .store_transposed = store_transposed,
#ifdef INTERLEAVED_ROWS
    .multiply_interleaved = multiply_interleaved,
    .interleaved_rows = INTERLEAVED_ROWS,
#endif
};
