// Copies between arrays of any strides.
#include "common.cuh"

template <typename T>
__global__ void copy(Index count, Flat<T> out, Spread<const T> x) { FOR_EACH(i, count) out[i] = x[i]; }

__global__ void copy_indices(Index count, Flat<Index> out, Spread<const Index> x) { FOR_EACH(i, count) out[i] = x[i]; }
