// Random numbers that depend on their position alone, and have the same bits as the CPU's.
#include "common.cuh"

constexpr int HALF_GROUP = 16;  // Of native/random.h's group: a counter's two numbers are this far apart.

struct Pair {
    unsigned first, second;
};

// These follow native/simd/random.c, which explains them. __fmul_rn is a product that is never fused with an addition.
__device__ inline Pair threefry(Bits key, Bits counter) {
    const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    const unsigned low = unsigned(key), high = unsigned(key >> 32), keys[3] = {low, high, low ^ high ^ 0x1bd11bda};
    unsigned x = unsigned(counter) + low, y = unsigned(counter >> 32) + high;
#pragma unroll
    for (int round = 0; round < 20; round++) {
        x += y;
        y = ((y << rotations[round % 8]) | (y >> (32 - rotations[round % 8]))) ^ x;
        const int stage = round / 4 + 1;
        if (round % 4 == 3) x += keys[stage % 3], y += keys[(stage + 1) % 3] + stage;
    }
    return {x, y};
}

__device__ inline float quartic(float x, float a, float b, float c, float d, float e) {
    return __fmul_rn(__fmul_rn(__fmul_rn(__fmul_rn(a, x) + b, x) + c, x) + d, x) + e;
}

__device__ inline float radius_from(unsigned bits) {
    const int whole = __float_as_int(float(int(bits | 1))), exponent = (whole - 0x3f3504f3) >> 23;
    const float m = __int_as_float(whole - (exponent << 23)), ratio = (1 - m) / (1 + m);
    const float series = quartic(__fmul_rn(ratio, ratio), 4.0f / 9, 4.0f / 7, 4.0f / 5, 4.0f / 3, 4);
    return sqrtf(__fmul_rn(float(31 - exponent), 1.38629436f) + __fmul_rn(ratio, series));
}

__global__ void draw(Index counters, View<float> out, Bits key, bool is_normal) {
    FOR_EACH(counter, counters) {
        const Pair bits = threefry(key, counter);
        float first = float(bits.first >> 8) * 0x1p-24f, second = float(bits.second >> 8) * 0x1p-24f;
        if (is_normal) {
            const float radius = bits.second & 1 ? -radius_from(bits.first >> 1) : radius_from(bits.first >> 1);
            const float angle = __fmul_rn(float(bits.second >> 9) - (0x1p22f - 0.5f), 1.57079633f * 0x1p-23f);
            const float square = __fmul_rn(angle, angle);
            const float cosine = quartic(square, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -1.0f / 2, 1);
            const float sine = __fmul_rn(angle, quartic(square, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1));
            first = radius * (bits.second & 2 ? sine : cosine), second = radius * (bits.second & 2 ? cosine : sine);
        }
        const Index at = counter / HALF_GROUP * 2 * HALF_GROUP + counter % HALF_GROUP;
        if (at < out.size[0]) out(at) = first;
        if (at + HALF_GROUP < out.size[0]) out(at + HALF_GROUP) = second;
    }
}

// A number modulo 2^128.
struct Wide {
    Bits high, low;
};

__device__ inline Wide operator+(Wide a, Wide b) { return {a.high + b.high + (a.low + b.low < a.low), a.low + b.low}; }

__device__ inline Wide operator*(Wide a, Wide b) {
    return {__umul64hi(a.low, b.low) + a.high * b.low + a.low * b.high, a.low * b.low};
}

// Some steps of a linear congruential generator.
struct Jump {
    Wide factor, term;
    __device__ Wide operator()(Wide state) const { return state * factor + term; }
    __device__ Jump then(Jump next) const { return {factor * next.factor, next(term)}; }
};

__device__ inline Jump repeated(Jump jump, Bits times) {
    Jump total = {{0, 1}, {0, 0}};
    for (; times > 0; times /= 2, jump = jump.then(jump))
        if (times % 2) total = total.then(jump);
    return total;
}

// What NumPy's PCG64 would give next, uniform on [0, 1). Each thread jumps to its own places in the stream.
__global__ void continue_stream(Index count, double* out, Wide start, Wide increment) {
    const Jump step = {{0x2360ed051fc65da4ULL, 0x4385df649fccf645ULL}, increment};
    const Jump stride = repeated(step, Bits(gridDim.x) * blockDim.x);
    Wide state = repeated(step, Bits(blockIdx.x) * blockDim.x + threadIdx.x + 1)(start);
    FOR_EACH(i, count) {
        const Bits mixed = state.high ^ state.low, turn = state.high >> 58;
        out[i] = double(((mixed >> turn) | (mixed << (64 - turn) % 64)) >> 11) * 0x1p-53;
        state = stride(state);
    }
}
