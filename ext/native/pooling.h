/* Pooling and interpolation of planes. kernels.h has the conventions. */
#ifndef PYDL_POOLING_H
#define PYDL_POOLING_H

#include "kernels.h"
#include "threads/pool.h"

/* Along one axis, output o reads the inputs sources[starts[o] : starts[o + 1]], which ascend, with those `weights`. */
typedef struct {
    ptrdiff_t size, outputs;
    int64_t *starts, *sources;
    double *weights;
} Taps;

/* input (planes, y.size, x.size) and output (planes, y.outputs, x.outputs).
   `places` is NULL, or has for each output its input's index in the plane, as an integer of the elements' size. */
typedef struct {
    ptrdiff_t planes;
    Taps y, x;
    char *input, *output, *places;
    ptrdiff_t band, bands; /* A task takes `lanes` planes and `band` rows of their output. */
} Pooling;

typedef struct {
    ptrdiff_t lanes;
    /* A workspace holds, as vectors, the input rows that a band reads and one more, and the band twice. */
    Task maximum, resample;
    /* input = zeros, with each of `output` added at its place. A negative place is skipped. */
    void (*scatter)(void *pooling, ptrdiff_t first_plane, ptrdiff_t stop, void *unused);
} PoolingKernels;

/* The input rows [*low, *high) that the output rows [first, stop) read. */
static inline void rows_read(const Taps *y, ptrdiff_t first, ptrdiff_t stop, ptrdiff_t *low, ptrdiff_t *high) {
    *low = y->size, *high = 0;
    for (ptrdiff_t row = first; row < stop; row++) {
        if (y->starts[row] == y->starts[row + 1]) continue;
        if (y->sources[y->starts[row]] < *low) *low = y->sources[y->starts[row]];
        if (y->sources[y->starts[row + 1] - 1] >= *high) *high = y->sources[y->starts[row + 1] - 1] + 1;
    }
    if (*high == 0) *low = 0;
}

DECLARE_FAMILY(PoolingKernels, pooling)

#endif
