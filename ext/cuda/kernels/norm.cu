// y = (x - mean) / sqrt(variance + epsilon) * weight + bias, with x contiguous and seen as (runs, sets, run length).
#include "common.cuh"

// `shape` is (runs, run length, sets to an example, elements to a channel).
struct Set {
    Index number, sets;
    Ints shape;

    __device__ Index size() const { return shape[0] * shape[1]; }

    __device__ Index offset(Index i) const {
        return shape[0] == 1 ? number * shape[1] + i : (i / shape[1] * sets + number) * shape[1] + i % shape[1];
    }

    __device__ Index channel(Index i) const {
        if (shape[1] == shape[3]) return number % shape[2];
        return shape[2] == 1 && shape[3] == 1 ? i : (number % shape[2] * shape[1] + i) / shape[3];
    }
};

template <typename T>
__global__ void forward(Index sets, Ints shape, bool is_centred, T* out, const T* x, View<const T> weight,
                        View<const T> bias, double epsilon, View<double> moments, bool is_constant) {
    FOR_EACH_ROW(number, sets) {
        const Set set = {number, sets, shape};
        double mean = is_constant ? moments(number, 0) : 0, variance = is_constant ? moments(number, 1) : 0;
        if (!is_constant) {
            if (is_centred) FOR_IN_BLOCK(i, set.size()) mean += x[set.offset(i)];
            mean = block_sum(mean) / set.size();
            FOR_IN_BLOCK(i, set.size()) variance += (x[set.offset(i)] - mean) * (x[set.offset(i)] - mean);
            variance = block_sum(variance) / set.size();
            if (threadIdx.x == 0) moments(number, 0) = mean, moments(number, 1) = variance;
        }
        const double scale = 1 / sqrt(variance + epsilon);
        FOR_IN_BLOCK(i, set.size()) {
            const Index at = set.offset(i), channel = set.channel(i);
            out[at] = T((x[at] - mean) * scale) * (weight ? weight(channel) : 1) + (bias ? bias(channel) : 0);
        }
    }
}

// `products` gets grad times the normalised x, whose sum over a channel is its weight's gradient.
template <typename T>
__global__ void backward(Index sets, Ints shape, bool is_centred, T* x_grad, T* products, const T* x, const T* grad,
                         View<const T> weight, double epsilon, View<const double> moments, bool is_constant) {
    FOR_EACH_ROW(number, sets) {
        const Set set = {number, sets, shape};
        const double mean = moments(number, 0);
        const double scale = 1 / sqrt(moments(number, 1) + epsilon);
        double sum = 0, moment = 0;
        FOR_IN_BLOCK(i, set.size()) {
            const Index at = set.offset(i);
            const T factor = weight ? weight(set.channel(i)) : 1;
            products[at] = grad[at] * T((x[at] - mean) * scale);
            sum += grad[at] * factor, moment += products[at] * factor;
        }
        if (!x_grad) continue;
        const T shift = is_centred ? block_sum(sum) / set.size() : 0, slope = block_sum(moment) / set.size();
        FOR_IN_BLOCK(i, set.size()) {
            const Index at = set.offset(i);
            const T direct = grad[at] * (weight ? weight(set.channel(i)) : 1);
            x_grad[at] = (is_constant ? direct : direct - shift - T((x[at] - mean) * scale) * slope) * scale;
        }
    }
}

template <typename T>
__global__ void update_running(View<T> mean, View<T> variance, View<const double> moments, double momentum,
                               double correction) {
    FOR_EACH(i, mean.size[0]) {
        mean(i) = (1 - momentum) * mean(i) + momentum * moments(i, 0);
        variance(i) = (1 - momentum) * variance(i) + momentum * correction * moments(i, 1);
    }
}
