/* Two-dimensional convolution. kernels.h has the conventions; ext/cpu/_conv/plan.pyx cuts it into tasks.

   image (batch, groups * inputs, y.size, x.size) and weights (groups * outputs, inputs, y.taps, x.taps) give
   features (batch, groups * outputs, y.outputs, x.outputs). Each pass computes one of the three from the other two. */
#ifndef PYDL_CONVOLUTION_H
#define PYDL_CONVOLUTION_H

#include "kernels.h"
#include "threads/pool.h"

/* Output o reads the image at o * stride + tap * dilation - before, and zeros outside it.
   `padded` is a length that holds the image, its leading zeros and all that is read. */
typedef struct {
    ptrdiff_t size, outputs, taps, stride, dilation, before, padded;
} Axis;

typedef struct {
    ptrdiff_t batch, groups, inputs, outputs;
    Axis y, x;
    ptrdiff_t depth; /* inputs * y.taps * x.taps */
    char *image, *weights, *features;
    char *bias;      /* NULL, or a value for each channel of the result. */
    char *packed;    /* The weights as the pass reads them, or `chunks` partial sums of their gradient. */
    ptrdiff_t pitch; /* Elements from one plane to the next, in the array that `offsets` points into. */
    ptrdiff_t *offsets; /* Where each term of a sum lies, from its first. */

    /* A task takes `block` channels, and `span` output positions or else `band` rows of `examples` examples. */
    ptrdiff_t block, blocks, span, band, bands, examples, chunks;
    ptrdiff_t segments, run; /* For the image pass: a window is `segments` contiguous runs of up to `run` taps. */
    int is_staged;           /* Then `image` is not padded, and `pitch` is that of a task's own copy. */
    ptrdiff_t listed;        /* Unless 0, the image pass lists the non-zero features of up to so many positions. */
} Convolution;

static inline ptrdiff_t stage_size(const Convolution *c) { return c->is_staged ? c->band * c->pitch : 0; }

/* Copy `source` (planes, y.size, x.size) into zeros (planes, y.padded, x.padded), with planes `pitch` apart. */
typedef struct {
    Axis y, x;
    ptrdiff_t pitch;
    char *source, *target;
} Padding;

/* A table of rows is filled up to a whole tile, and a vector may reach past the end of a buffer. */
#define SPARE_ROWS 16

/* Each Task takes a Convolution, and a workspace of the size that plan.pyx works out. */
typedef struct {
    ptrdiff_t lanes, panel_columns, panel_depth;
    void (*pad)(void *padding, ptrdiff_t first_plane, ptrdiff_t stop, void *unused);
    void (*channel_sums)(void *convolution, ptrdiff_t first_channel, ptrdiff_t stop, void *scratch); /* Into `bias`. */
    void (*unfold)(void *convolution, ptrdiff_t first_position, ptrdiff_t stop, void *unused);
    void (*fold)(void *convolution, ptrdiff_t first_plane, ptrdiff_t stop, void *unused);
    Task pack_for_features, wide_features, pack_for_image, wide_image, wide_weights, sum_wide_weights;
    Task narrow_features, narrow_image, narrow_weights;
    void (*pack_narrow)(const Convolution *);
    void (*sum_narrow_weights)(const Convolution *);
} ConvolutionKernels;

DECLARE_FAMILY(ConvolutionKernels, convolution)

/* For operands of bfloat16 pairs, on a processor that has their instructions. It has only the wide kernels. */
static inline const ConvolutionKernels *paired_convolution_kernels(void) {
#if defined(__x86_64__)
    extern const ConvolutionKernels paired_convolution;
    return &paired_convolution;
#else
    return NULL;
#endif
}

#endif
