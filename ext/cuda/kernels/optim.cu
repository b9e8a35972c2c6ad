// Optimizer updates and clipping, for many arrays at once. native/simd/optim.c has the formulas, and names the states.
#include "common.cuh"

enum { SGD, ADAM, ADAGRAD, ADADELTA, RMSPROP, ADAMAX, ASGD };

// The elements [start, stop) of one array of a list. The arrays are cut into chunks of 2^shift, one for each block.
struct Chunk {
    int array;
    Index start, stop;
};

template <typename T>
__device__ Chunk own_chunk(const Many<T>& arrays, int shift) {
    const Index size = Index(1) << shift;
    Index start = blockIdx.x * size;
    int array = 0;
    for (; start >= arrays.size[array]; array++) start -= (arrays.size[array] + size - 1) & -size;
    return {array, start, at_most(start + size, arrays.size[array])};
}

#define FOR_IN_CHUNK(i, chunk) for (Index i = chunk.start + threadIdx.x; i < chunk.stop; i += blockDim.x)

template <typename T>
__global__ void sum_squares(int shift, Many<const T> arrays, View<double> sums, Index first) {
    const Chunk chunk = own_chunk(arrays, shift);
    const T* x = arrays.data[chunk.array];
    double total = 0;
    FOR_IN_CHUNK(i, chunk) total += double(x[i]) * x[i];
    total = block_sum(total);
    if (threadIdx.x == 0) sums(first + blockIdx.x) = total;
}

template <typename T>
__global__ void scale(int shift, Many<T> arrays, T factor) {
    const Chunk chunk = own_chunk(arrays, shift);
    T* x = arrays.data[chunk.array];
    FOR_IN_CHUNK(i, chunk) x[i] *= factor;
}

// Where a parameter has ids, its gradient holds those rows alone.
template <typename T>
__global__ void update(int rule, int shift, Many<T> parameters, Many<T> firsts, Many<T> seconds, Many<T> thirds,
                       Many<const T> grads, Many<const Index> row_ids, T rate, T grad_scale, T decay, T shrink,
                       T momentum, double dampening, T nesterov, double beta1, double beta2, T epsilon, T correction) {
    const Chunk chunk = own_chunk(grads, shift);
    const int at = chunk.array;
    T *weights = parameters.data[at], *first = firsts.data[at], *second = seconds.data[at], *third = thirds.data[at];
    const T* grad = grads.data[at];
    const Index *ids = row_ids.data[at], width = ids ? grads.size[at] / row_ids.size[at] : 1;
    const T mean_uptake = 1 - beta1, kept = beta2, uptake = 1 - beta2;
    FOR_IN_CHUNK(entry, chunk) {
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
