// Planes are (examples, channels, height, width). Along an axis, output o reads sources[starts[o] : starts[o + 1]].
#include "common.cuh"

template <typename T>
__global__ void resample(Index count, View<T> out, View<const T> planes, const Index* y_starts, const Index* ys,
                         const double* y_weights, const Index* x_starts, const Index* xs, const double* x_weights) {
    FOR_EACH(i, count) {
        const Ints at = out.template position<4>(i);
        double total = 0;
        for (Index j = y_starts[at[2]]; j < y_starts[at[2] + 1]; j++)
            for (Index k = x_starts[at[3]]; k < x_starts[at[3] + 1]; k++)
                total += planes(at[0], at[1], ys[j], xs[k]) * T(y_weights[j]) * T(x_weights[k]);
        out(at[0], at[1], at[2], at[3]) = total;
    }
}

// The first of equal values wins, and the last NaN.
template <typename T>
__global__ void maximum(Index count, View<T> out, int* places, View<const T> planes, const Index* y_starts,
                        const Index* ys, const Index* x_starts, const Index* xs) {
    FOR_EACH(i, count) {
        const Ints at = out.template position<4>(i);
        T best = -infinity<T>();
        int place = -1;
        for (Index j = y_starts[at[2]]; j < y_starts[at[2] + 1]; j++)
            for (Index k = x_starts[at[3]]; k < x_starts[at[3] + 1]; k++) {
                const T next = planes(at[0], at[1], ys[j], xs[k]);
                if (place < 0 || next > best || next != next) best = next, place = ys[j] * planes.size[3] + xs[k];
            }
        out(at[0], at[1], at[2], at[3]) = best;
        if (places) places[i] = place;
    }
}

template <typename T>
__global__ void scatter(Index count, View<T> planes, View<const T> values, const int* places) {
    FOR_EACH(i, count) {
        if (places[i] < 0) continue;
        const Ints at = values.template position<4>(i);
        const Index y = places[i] / planes.size[3], x = places[i] % planes.size[3];
        atomicAdd(&planes(at[0], at[1], y, x), values(at[0], at[1], at[2], at[3]));
    }
}
