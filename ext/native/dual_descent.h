/* Dual coordinate descent for several linear SVMs that share their examples. kernels.h has the conventions. */
#ifndef PYDL_DUAL_DESCENT_H
#define PYDL_DUAL_DESCENT_H

#include "kernels.h"

/* One sparse example x, and `width` classifiers with a squared hinge loss. `width` is a multiple of `lanes`. */
typedef struct {
    ptrdiff_t width, count;
    const int32_t *rows; /* (count,): the distinct rows of `weights` that x has. */
    const void *values;  /* (count,) */
    void *weights;       /* (rows, width), contiguous. */
    const void *signs;   /* (width,): y, which is 1 or -1, or 0 in a lane that is not in use. */
    void *duals;         /* (width,): this example's alpha y. */
    double ridge;        /* 1/2C, plus the squares of those values of x that have no row as no other example has them. */
    double curvature;    /* 1/2C + |x|^2. */
} DualStep;

typedef struct {
    ptrdiff_t lanes;
    /* alpha' = max(0, alpha - (y W'x - 1 + ridge alpha) / curvature);  W += x ((alpha' - alpha) y)' */
    void (*step)(const DualStep *);
    /* The largest absolute value in a row of weights or duals. */
    double (*largest)(ptrdiff_t width, const void *row);
} DualKernels;

DECLARE_FAMILY(DualKernels, dual_descent)

#endif
