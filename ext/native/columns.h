/* Kernels that work down the columns of a matrix, a vector of them at a time. kernels.h has the conventions.
   A column's result does not depend on its neighbours. */
#ifndef PYDL_COLUMNS_H
#define PYDL_COLUMNS_H

#include "kernels.h"

#define MAX_COLUMNS 512

typedef struct {
    ptrdiff_t height, width; /* At least 1; and at most MAX_COLUMNS. */
    ptrdiff_t pitch;         /* From one row of each matrix to the next. It may be negative. */
    const char *x, *grad;
    char *out;          /* A matrix, which may be `x`; or for a reduction, one row. */
    int64_t *positions; /* One row. */
} Columns;

typedef void (*ColumnKernel)(const Columns *);

/* Contiguous matrices: out is (rows, width), and b is (terms, width). */
typedef struct {
    ptrdiff_t rows, terms, width;
    const char *a, *b, *weights;
    char *out;
} Differences;

typedef struct {
    /* to (columns, rows) = the transpose of from (rows, columns). Any bits survive. */
    void (*transpose)(void *to, ptrdiff_t to_row, const void *from, ptrdiff_t from_row, ptrdiff_t rows,
                      ptrdiff_t columns);

    ColumnKernel sums;
    /* With the first position of each. A NaN wins. The height is below 2^31. */
    ColumnKernel maxima, minima;
    /* The value alone, of one contiguous run that is not empty. */
    void (*extreme_of_run)(ptrdiff_t size, void *out, const void *x, int is_minimum);

    ColumnKernel products, running_sums, running_products; /* In double precision, as is the next. */
    double (*product_of_run)(ptrdiff_t size, const void *x);
    ColumnKernel softmax, log_softmax;
    ColumnKernel softmax_grad, log_softmax_grad; /* `x` is what the forward pass gave, and `grad` its gradient. */

    /* out[i, j] = sqrt(sum_k (a[i, k] - b[k, j])^2). In float32 it is right wherever it is in range itself. */
    void (*distances)(const Differences *);
    /* out[i, j] = sum_k weights[i, k] (a[i, j] - b[k, j]). */
    void (*weighted_differences)(const Differences *);
} ColumnKernels;

DECLARE_FAMILY(ColumnKernels, column)

#endif
