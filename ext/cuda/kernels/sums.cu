// Sums, each in a fixed order.
#include "common.cuh"

// One block.
template <typename T>
__global__ void total_over(Index count, Flat<const T> x, double divisor, T* out) {
    double total = 0;
    FOR_IN_BLOCK(i, count) total += x[i];
    total = block_sum(total);
    if (threadIdx.x == 0) *out = total / divisor;
}

template <typename T>
__global__ void row_sums(T* sums, View<const T> matrix) {
    FOR_EACH_ROW(row, matrix.size[0]) {
        T total = 0;
        FOR_IN_BLOCK(i, matrix.size[1]) total += matrix(row, i);
        total = block_sum(total);
        if (threadIdx.x == 0) sums[row] = total;
    }
}

// `sums` is (bands, columns): each band of `height` rows is summed apart. A block takes WARP columns of one band.
template <typename T>
__global__ void column_sums(T* sums, View<const T> matrix, Index bands, Index height) {
    __shared__ T partial[MAX_WARPS][WARP];
    const Index columns = matrix.size[1], strips = (columns + WARP - 1) / WARP;
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    FOR_EACH_ROW(piece, bands * strips) {
        const Index band = piece / strips, column = piece % strips * WARP + lane, top = band * height;
        T total = 0;
        if (column < columns) FOR_WARPS(row, at_most(height, matrix.size[0] - top)) total += matrix(top + row, column);
        __syncthreads();  // The last piece may still be reading `partial`.
        partial[warp][lane] = total;
        __syncthreads();
        if (warp > 0 || column >= columns) continue;
        for (unsigned other = 1; other < blockDim.x / WARP; other++) total += partial[other][lane];
        sums[band * columns + column] = total;
    }
}
