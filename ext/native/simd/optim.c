/* Optimizer updates, each one pass over memory. The formulas are PyTorch's. */
#include "../optim.h"
#include "vector.h"

/* Other cores have read the weights since the last step. A store would wait for each line to be taken from them. */
INLINE vec load_weights(real *weights, ptrdiff_t i, int n, ptrdiff_t size) {
    enum { AHEAD = 2048 / sizeof(real) };
    if (i + AHEAD < size) __builtin_prefetch(weights + i + AHEAD, 1);
    return load(weights + i, n);
}

/* Without decay the parameter stays out of the sum: 0 times an infinite one would be NaN. */
INLINE vec decayed_grad(vec grad, vec parameter, real grad_scale, real decay) {
    return decay == 0 ? grad * grad_scale : grad * grad_scale + parameter * decay;
}

/* states: the momentum buffer, if any. */
static void sgd(ptrdiff_t size, void *parameter, const void *grad, char *const *states, const StepSettings *step) {
    real *weights = parameter, *velocities = (real *)states[0];
    const real rate = step->rate, grad_scale = step->grad_scale, decay = step->weight_decay;
    const real momentum = step->momentum, uptake = 1 - step->dampening;
    const int nesterov = step->nesterov;
    FOR_VECTORS(size, {
        vec w = load_weights(weights, i, n, size);
        vec g = decayed_grad(load((const real *)grad + i, n), w, grad_scale, decay);
        if (velocities) {
            vec v = load(velocities + i, n) * momentum + g * uptake;
            store(velocities + i, v, n);
            g = nesterov ? g + v * momentum : v;
        }
        store(weights + i, w - g * rate, n);
    });
}

/* states: the first moment, the second, and for AMSGrad the second's running maximum.
   `rate` and `second_moment_scale` already hold the bias corrections.
   With `nesterov` this is NAdam, and `momentum` is the rate of the gradient itself. */
static void adam(ptrdiff_t size, void *parameter, const void *grad, char *const *states, const StepSettings *step) {
    real *weights = parameter, *means = (real *)states[0], *squares = (real *)states[1], *peaks = (real *)states[2];
    const real rate = step->rate, grad_scale = step->grad_scale, decay = step->weight_decay, shrink = step->shrink;
    const real mean_uptake = 1 - step->beta1, beta2 = step->beta2, square_uptake = 1 - step->beta2;
    const real epsilon = step->epsilon, correction = step->second_moment_scale, grad_rate = step->momentum;
    const int nesterov = step->nesterov;
    FOR_VECTORS(size, {
        vec w = load_weights(weights, i, n, size);
        vec g = decayed_grad(load((const real *)grad + i, n), w, grad_scale, decay);
        vec m = load(means + i, n);
        m += (g - m) * mean_uptake;
        vec v = load(squares + i, n) * beta2 + g * g * square_uptake;
        store(means + i, m, n);
        store(squares + i, v, n);
        if (peaks) {
            v = at_least(v, load(peaks + i, n));
            store(peaks + i, v, n);
        }
        vec change = nesterov ? m * rate + g * grad_rate : m * rate;
        store(weights + i, w * shrink - change / (square_root(v) * correction + epsilon), n);
    });
}

/* states: the first moment, and the decaying maximum of |gradient|. `rate` already holds the bias correction. */
static void adamax(ptrdiff_t size, void *parameter, const void *grad, char *const *states, const StepSettings *step) {
    real *weights = parameter, *means = (real *)states[0], *peaks = (real *)states[1];
    const real rate = step->rate, grad_scale = step->grad_scale, decay = step->weight_decay, epsilon = step->epsilon;
    const real mean_uptake = 1 - step->beta1, beta2 = step->beta2;
    FOR_VECTORS(size, {
        vec w = load_weights(weights, i, n, size);
        vec g = decayed_grad(load((const real *)grad + i, n), w, grad_scale, decay);
        vec m = load(means + i, n);
        m += (g - m) * mean_uptake;
        vec u = at_least(absolute(g) + epsilon, load(peaks + i, n) * beta2);
        store(means + i, m, n);
        store(peaks + i, u, n);
        store(weights + i, w - m * rate / u, n);
    });
}

/* states: the average of the parameter, which forgets at `beta1`. At 0 it is an exact copy. */
static void asgd(ptrdiff_t size, void *parameter, const void *grad, char *const *states, const StepSettings *step) {
    real *weights = parameter, *averages = (real *)states[0];
    const real rate = step->rate, grad_scale = step->grad_scale, decay = step->weight_decay, shrink = step->shrink;
    const real uptake = 1 - step->beta1;
    FOR_VECTORS(size, {
        vec w = load_weights(weights, i, n, size);
        w = w * shrink - decayed_grad(load((const real *)grad + i, n), w, grad_scale, decay) * rate;
        store(weights + i, w, n);
        vec average = load(averages + i, n);
        store(averages + i, uptake == 1 ? w : average + (w - average) * uptake, n);
    });
}

/* states: the sum of squares. `rate` already holds its decay. */
static void adagrad(ptrdiff_t size, void *parameter, const void *grad, char *const *states, const StepSettings *step) {
    real *weights = parameter, *sums = (real *)states[0];
    const real rate = step->rate, grad_scale = step->grad_scale, decay = step->weight_decay, epsilon = step->epsilon;
    FOR_VECTORS(size, {
        vec w = load_weights(weights, i, n, size);
        vec g = decayed_grad(load((const real *)grad + i, n), w, grad_scale, decay);
        vec sum = load(sums + i, n) + g * g;
        store(sums + i, sum, n);
        store(weights + i, w - g * rate / (square_root(sum) + epsilon), n);
    });
}

/* states: the running means of the squared gradient and of the squared change. Both forget at `beta2`. */
static void adadelta(ptrdiff_t size, void *parameter, const void *grad, char *const *states, const StepSettings *step) {
    real *weights = parameter, *squares = (real *)states[0], *changes = (real *)states[1];
    const real rate = step->rate, grad_scale = step->grad_scale, decay = step->weight_decay, epsilon = step->epsilon;
    const real rho = step->beta2, uptake = 1 - step->beta2;
    FOR_VECTORS(size, {
        vec w = load_weights(weights, i, n, size);
        vec g = decayed_grad(load((const real *)grad + i, n), w, grad_scale, decay);
        vec v = load(squares + i, n) * rho + g * g * uptake;
        vec u = load(changes + i, n);
        vec change = square_root((u + epsilon) / (v + epsilon)) * g;
        store(squares + i, v, n);
        store(changes + i, u * rho + change * change * uptake, n);
        store(weights + i, w - change * rate, n);
    });
}

/* states: the running mean of the squared gradient; the momentum buffer, if any; the running mean, if centred. */
static void rmsprop(ptrdiff_t size, void *parameter, const void *grad, char *const *states, const StepSettings *step) {
    real *weights = parameter, *squares = (real *)states[0], *velocities = (real *)states[1];
    real *means = (real *)states[2];
    const real rate = step->rate, grad_scale = step->grad_scale, decay = step->weight_decay, epsilon = step->epsilon;
    const real alpha = step->beta2, uptake = 1 - step->beta2, momentum = step->momentum;
    FOR_VECTORS(size, {
        vec w = load_weights(weights, i, n, size);
        vec g = decayed_grad(load((const real *)grad + i, n), w, grad_scale, decay);
        vec v = load(squares + i, n) * alpha + g * g * uptake;
        store(squares + i, v, n);
        if (means) {
            vec m = load(means + i, n);
            m += (g - m) * uptake;
            store(means + i, m, n);
            v = at_least(v - m * m, splat(0)); /* Under a steady gradient, rounding can make the variance negative. */
        }
        g /= square_root(v) + epsilon;
        if (velocities) {
            g += load(velocities + i, n) * momentum;
            store(velocities + i, g, n);
        }
        store(weights + i, w - g * rate, n);
    });
}

const OptimKernels THIS_VARIANT(optim) = {
    .sgd = sgd, .adam = adam, .adagrad = adagrad, .adadelta = adadelta, .rmsprop = rmsprop, .adamax = adamax,
    .asgd = asgd};
