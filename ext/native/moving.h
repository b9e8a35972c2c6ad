/* Kernels that move elements and compute nothing. kernels.h has the conventions. */
#ifndef PYDL_MOVING_H
#define PYDL_MOVING_H

#include "kernels.h"

typedef enum { FROM_BOOL, FROM_UINT8, FROM_INT32, FROM_INT64 } IntegerType;

typedef struct {
    /* to[i * to_step] = from[i * from_step], without overlap. A step may be negative, and `from_step` 0.
       Any bits survive. */
    void (*copy)(ptrdiff_t size, void *to, ptrdiff_t to_step, const void *from, ptrdiff_t from_step);
    void (*convert)(ptrdiff_t size, void *to, const void *from, IntegerType type);
} MovingKernels;

DECLARE_FAMILY(MovingKernels, moving)

#endif
