/* Single steps of the dynamic programmes over sequences: CTC and the linear-chain CRF. kernels.h has the conventions.
   A `width` is a multiple of `lanes`, and an array is that wide unless stated. */
#ifndef PYDL_SEQUENCE_H
#define PYDL_SEQUENCE_H

#include "kernels.h"

/* CTC's forward variables for a target of `length` labels, as logarithms. blanks[i] is for the blank before label i. */
typedef struct {
    ptrdiff_t length, width; /* width > length. */
    int64_t blank;
    const int64_t *ids;  /* The labels, and then any valid ids. */
    const void *is_new;  /* 1 where a label differs from the one before it, so that no blank need part them. */
    void *blanks;
    void *labels;        /* labels[-1] is read too, and is minus infinity. */
} CtcState;

typedef struct {
    ptrdiff_t lanes;

    /* Take in one frame of `log_probs`, less `shift`, and return the largest new variable. `shares` (2, width) gets
       the part of each blank that came from the label before it, and the part of each label that has just begun. */
    double (*ctc_step)(const CtcState *, void *shares, const void *log_probs, double shift);
    /* out = scale exp(x), for any size. */
    void (*scaled_exps)(ptrdiff_t size, void *out, const void *x, double scale);

    /* Subtract their peak from `scores` and return it, or 0 if it is minus infinity. `exps`, unless NULL, gets theirs. */
    double (*normalise)(ptrdiff_t width, void *scores, void *exps);
    /* out = log(x) + shifts. */
    void (*shifted_logs)(ptrdiff_t width, void *out, const void *x, const void *shifts);
    /* out[j] = the sum over i of x[i] matrix[i, j], or the maximum of x[i] + matrix[i, j]. It is (size, width). */
    void (*sum_products)(ptrdiff_t size, ptrdiff_t width, void *out, const void *x, const void *matrix);
    void (*max_sums)(ptrdiff_t size, ptrdiff_t width, void *out, const void *x, const void *matrix);
} SequenceKernels;

DECLARE_FAMILY(SequenceKernels, sequence)

#endif
