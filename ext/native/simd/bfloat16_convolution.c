/* The wide convolution kernels for AVX-512 BF16. Their operands come paired along the axis that a pass sums over. */
#include "../convolution.h"

#if REAL_BITS == 32 && VECTOR_BYTES == 64
#define PAIRED 1
#include "convolution_wide.h"

const ConvolutionKernels paired_convolution = {
    .lanes = LANES,
    .panel_columns = PANEL_VECTORS * LANES,
    .panel_depth = PANEL_DEPTH,
    WIDE_KERNELS,
};
#endif
