/* Kernels that move elements and compute nothing. kernels.h has the conventions. */
#ifndef PYDL_MOVING_H
#define PYDL_MOVING_H

#include "kernels.h"

typedef enum { AS_BOOL, AS_UINT8, AS_INT8, AS_INT16, AS_INT32, AS_INT64, AS_FLOAT32 } ElementType;

typedef struct {
    /* to[i * to_step] = from[i * from_step], without overlap. A step may be negative, and `from_step` 0.
       Any bits survive. */
    void (*copy)(ptrdiff_t size, void *to, ptrdiff_t to_step, const void *from, ptrdiff_t from_step);
    /* From `type`, and to it. The second returns 0, having written rubbish, if a value is beyond `type` or int32. */
    void (*convert)(ptrdiff_t size, void *to, const void *from, ElementType type);
    int (*narrow)(ptrdiff_t size, void *to, const void *from, ElementType type);
} MovingKernels;

DECLARE_FAMILY(MovingKernels, moving)

#endif
