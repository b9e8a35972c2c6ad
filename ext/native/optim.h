/* Optimizer updates. kernels.h has the conventions. */
#ifndef PYDL_OPTIM_H
#define PYDL_OPTIM_H

#include "kernels.h"

/* One optimizer step's settings. Each rule reads the fields that it has. */
typedef struct {
    double rate, grad_scale, weight_decay, shrink;
    double momentum, dampening;
    int nesterov;
    double beta1, beta2, epsilon, second_moment_scale;
} StepSettings;

#define MAX_OPTIMIZER_STATES 3

/* Update `size` parameters and the same span of each state array. States that a rule does not use are NULL. */
typedef void (*UpdateRule)(ptrdiff_t size, void *parameter, const void *grad, char *const *states,
                           const StepSettings *);

typedef struct {
    UpdateRule sgd, adam, adagrad, adadelta, rmsprop, adamax, asgd;
} OptimKernels;

DECLARE_FAMILY(OptimKernels, optim)

#endif
