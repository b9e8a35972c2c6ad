// The functions of native/simd/pointwise.h, the sum of squares, and dropout.
#include "common.cuh"

template <typename T>
__device__ T sign_of(T x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }

template <typename T, typename Bound>
__device__ T clamped(T x, Bound low, Bound high) { return at_most(at_least(x, T(low)), T(high)); }

template <typename T>
__device__ T normal_cdf(T x) { return T(0.5) * erfc(x * T(-0.707106781186547524)); }

// GELU's tanh form is x sigmoid(u), with u = 2 sqrt(2 / pi) (x + 0.044715 x^3).
template <typename T>
__device__ T gelu_gate(T x) { return sigmoid(T(1.59576912160573071) * x * (1 + T(0.044715) * x * x)); }

template <typename T>
__device__ T gated_slope(T x, T gate, T inner_slope) { return gate + x * gate * (1 - gate) * inner_slope; }

// Far out the gate is flat, and the cubic would overflow.
template <typename T>
__device__ T gelu_tanh_slope(T x) {
    x = clamped(x, -30, 30);
    return gated_slope(x, gelu_gate(x), T(1.59576912160573071) * (1 + T(3 * 0.044715) * x * x));
}

template <typename T, typename Bound>
__device__ T if_between(T x, Bound low, Bound high, T y) { return x <= low || x >= high ? 0 : y; }

template <typename T>
__device__ T floored(T logarithm) { return at_least(logarithm, T(-100)); }

// A weight of 0 cancels an infinity, though not a NaN.
template <typename T>
__device__ T weighted(T x, T weight) { return weight == 0 && fabs(x) == infinity<T>() ? 0 : x * weight; }

// A function of one array is handed that array twice. A `_grad` multiplies the gradient `y` by the slope at `x`.
#define EACH_MAP(DO) \
    DO(add, x + y) \
    DO(subtract, x - y) \
    DO(multiply, x * y) \
    DO(divide, x / y) \
    DO(maximum, y != y ? y : at_least(x, y)) \
    DO(minimum, y != y ? y : at_most(x, y)) \
    DO(is_extreme, x != x || x == y ? 1 : 0) \
    DO(negative, -x) \
    DO(absolute, fabs(x)) \
    DO(absolute_grad, y * sign_of(x)) \
    DO(sign, sign_of(x)) \
    DO(square, x * x) \
    DO(square_grad, (x + x) * y) \
    DO(cube, x * x * x) \
    DO(inverse_square, 1 / (x * x)) \
    DO(lowered_power, x == 0 ? x : x - 1) \
    DO(base_for_log, x == 0 && y >= 0 ? 1 : x) \
    DO(reciprocal, 1 / x) \
    DO(sqrt, sqrt(x)) \
    DO(sqrt_grad, y / (x + x)) \
    DO(rsqrt, 1 / sqrt(x)) \
    DO(exp, exp(x)) \
    DO(log, log(x)) \
    DO(log1p, log1p(x)) \
    DO(tanh, tanh(x)) \
    DO(tanh_grad, y * (1 - x * x)) \
    DO(sigmoid, sigmoid(x)) \
    DO(sigmoid_grad, y * x * (1 - x)) \
    DO(relu, at_least(x, T(0))) \
    DO(relu_grad, x <= 0 ? 0 : y) \
    DO(clamp, clamped(x, u, v)) \
    DO(clamp_grad, x >= u && x <= v ? y : 0) \
    DO(hardtanh_grad, if_between(x, u, v, y)) \
    DO(threshold, x <= u ? v : x) \
    DO(threshold_grad, x <= u ? 0 : y) \
    DO(scaled, x * u) \
    DO(lerp, x + u * (y - x)) \
    DO(hardsigmoid, clamped(x + 3, 0, 6) / 6) \
    DO(hardsigmoid_grad, if_between(x, -3, 3, y / 6)) \
    DO(hardswish, x * (clamped(x + 3, 0, 6) / 6)) \
    DO(hardswish_grad, x >= 3 ? y : if_between(x, -3, 3, y * (x / 3 + T(0.5)))) \
    DO(leaky_relu, x > 0 ? x : x * y) \
    DO(leaky_relu_slope, x > 0 ? 1 : y) \
    DO(elu, x > 0 ? x : y * expm1(x)) \
    DO(elu_slope, x > 0 ? 1 : y * exp(x)) \
    DO(softplus, x > y ? x : at_least(x, T(0)) + log1p(exp(-fabs(x)))) \
    DO(softplus_slope, x > y ? 1 : sigmoid(x)) \
    DO(gelu, x * normal_cdf(x)) \
    DO(gelu_grad, y * (normal_cdf(x) + x * T(0.398942280401432678) * exp(T(-0.5) * x * x))) \
    DO(gelu_tanh, x * gelu_gate(x)) \
    DO(gelu_tanh_grad, y * gelu_tanh_slope(x)) \
    DO(silu, x * sigmoid(x)) \
    DO(silu_grad, y * gated_slope(x, sigmoid(x), T(1))) \
    DO(weighted, weighted(x, y)) \
    DO(squared_error, (x - y) * (x - y)) \
    DO(squared_error_slope, 2 * (x - y)) \
    DO(huber, fabs(x) < y ? T(0.5) * x * x : y * (fabs(x) - T(0.5) * y)) \
    DO(huber_slope, at_most(at_least(x, -y), y)) \
    DO(binary_cross_entropy, (y - 1) * floored(log1p(-x)) - y * floored(log(x))) \
    DO(binary_cross_entropy_slope, (x - y) / at_least(x * (1 - x), T(1e-12f))) \
    DO(logistic_loss, weighted(x, x > 0 ? 1 - y : -y) + log1p(exp(-fabs(x)))) \
    DO(logistic_loss_slope, sigmoid(x) - y)

#include "apply.cuh"

// A partial sum for each block.
template <typename T>
__global__ void sum_squares(Index count, Flat<const T> x, double* sums) {
    double total = 0;
    FOR_EACH(i, count) total += double(x[i]) * x[i];
    total = block_sum(total);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

template <typename T>
__global__ void drop(Index count, T* out, Flat<const T> x, T scale, Index threshold, Bits seed) {
    FOR_EACH(i, count) out[i] = x[i] * (is_kept(i, threshold, seed) ? scale : 0);
}
