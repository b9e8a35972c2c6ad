// Optimizer updates, each one pass over memory. native/simd/optim.c has the formulas, and says what the states are.
#include "common.cuh"

enum { SGD, ADAM, ADAGRAD, ADADELTA, RMSPROP, ADAMAX, ASGD };

// With `ids`, `grad` holds those rows alone, each of `width` elements.
template <typename T>
__global__ void update(int rule, Index count, Flat<T> weights, Flat<T> first, Flat<T> second, Flat<T> third,
                       Flat<const T> grad, const Index* ids, Index width, T rate, T grad_scale, T decay, T shrink,
                       T momentum, double dampening, T nesterov, double beta1, double beta2, T epsilon, T correction) {
    const T mean_uptake = 1 - beta1, kept = beta2, uptake = 1 - beta2;
    FOR_EACH(entry, count) {
        if (ids && ids[entry / width] < 0) continue;
        const Index i = ids ? ids[entry / width] * width + entry % width : entry;
        T& w = weights[i];
        // Without decay the parameter stays out of the sum: 0 times an infinite one would be NaN.
        T g = grad[entry] * grad_scale + (decay == 0 ? 0 : w * decay);
        if (rule == SGD) {
            if (first) {
                const T velocity = first[i] = first[i] * momentum + g * T(1 - dampening);
                g = nesterov ? g + velocity * momentum : velocity;
            }
            w -= g * rate;
        } else if (rule == ADAM) {
            const T mean = first[i] += (g - first[i]) * mean_uptake;
            T square = second[i] = second[i] * kept + g * g * uptake;
            if (third) square = third[i] = at_least(square, third[i]);
            const T change = nesterov ? mean * rate + g * momentum : mean * rate;
            w = w * shrink - change / (sqrt(square) * correction + epsilon);
        } else if (rule == ADAMAX) {
            const T mean = first[i] += (g - first[i]) * mean_uptake;
            const T peak = second[i] = at_least((g < 0 ? -g : g) + epsilon, second[i] * kept);
            w -= mean * rate / peak;
        } else if (rule == ASGD) {
            w = w * shrink - g * rate;
            first[i] = mean_uptake == 1 ? w : first[i] + (w - first[i]) * mean_uptake;
        } else if (rule == ADAGRAD) {
            w -= g * rate / (sqrt(first[i] += g * g) + epsilon);
        } else if (rule == ADADELTA) {
            const T square = first[i] = first[i] * kept + g * g * uptake;
            const T change = sqrt((second[i] + epsilon) / (square + epsilon)) * g;
            second[i] = second[i] * kept + change * change * uptake;
            w -= change * rate;
        } else {
            T square = first[i] = first[i] * kept + g * g * uptake;
            if (third) {
                const T mean = third[i] += (g - third[i]) * uptake;
                square = at_least(square - mean * mean, T(0));
            }
            g /= sqrt(square) + epsilon;
            if (second) g = second[i] = g + second[i] * momentum;
            w -= g * rate;
        }
    }
}
