// The sums of a matrix's columns. A block takes 32 neighbouring columns, and its warps share out the rows.
#include "common.cuh"

// `twin`, if given, gets the same as `sums`.
template <typename T>
__global__ void __launch_bounds__(1024) sum_columns(View<T> sums, View<T> twin, View<const T> matrix) {
    __shared__ double partial[MAX_WARPS][WARP];
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    FOR_EACH_ROW(tile, (matrix.size[1] + WARP - 1) / WARP) {
        const Index column = tile * WARP + lane;
        double total = 0;
        if (column < matrix.size[1]) FOR_WARPS(row, matrix.size[0]) total += matrix(row, column);
        __syncthreads();  // The last tile's sums have been read.
        partial[warp][lane] = total;
        __syncthreads();
        if (warp > 0 || column >= matrix.size[1]) continue;
        for (unsigned other = 1; other < blockDim.x / WARP; other++) total += partial[other][lane];
        sums(column) = total;
        if (twin) twin(column) = total;
    }
}
