// Products with chosen blocks of a weight. In each kernel, neighbouring threads take neighbouring columns of a block.
#include "common.cuh"

// Each row times its block.
template <typename T>
__global__ void products(View<T> result, View<const T> weight, View<const Index> blocks, View<const Index> bounds,
                         View<const T> rows) {
    FOR_EACH_ROW(row, rows.size[0]) {
        const Index block = blocks(first_above(bounds.data, bounds.size[0], row) - 1);
        FOR_IN_BLOCK(column, result.size[1]) {
            T total = 0;
            for (Index k = 0; k < rows.size[1]; k++) total += rows(row, k) * weight(block, k, column);
            result(row, column) = total;
        }
    }
}

// Each row times its block's transpose. A warp takes one dot product.
template <typename T>
__global__ void dot_products(View<T> result, View<const T> weight, View<const Index> blocks, View<const Index> bounds,
                             View<const T> rows) {
    FOR_EACH_ROW(row, rows.size[0]) {
        const Index block = blocks(first_above(bounds.data, bounds.size[0], row) - 1);
        FOR_WARPS(column, result.size[1]) {
            T total = 0;
            FOR_IN_WARP(k, rows.size[1]) total += rows(row, k) * weight(block, column, k);
            total = warp_sum(total);
            if (threadIdx.x % WARP == 0) result(row, column) = total;
        }
    }
}

template <typename T>
__global__ void outer_products(T* result, View<const T> left, View<const T> right, View<const Index> bounds) {
    const Index height = left.size[1], width = right.size[1];
    FOR_EACH(i, (bounds.size[0] - 1) * height * width) {
        const Index run = i / (height * width), down = i / width % height, across = i % width;
        T total = 0;
        for (Index row = bounds(run); row < bounds(run + 1); row++) total += left(row, down) * right(row, across);
        result[i] = total;
    }
}
