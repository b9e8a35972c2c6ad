// The children's log-probabilities at one node of a softmax tree, by a whole block.

// logits[j] = weight[first_row + j] . x[example] + bias[first_row + j], a warp to a row.
template <typename T>
__device__ void compute_logits(T* logits, Index count, const View<const T>& x, Index example,
                               const View<const T>& weight, const View<const T>& bias, Index first_row) {
    FOR_WARPS(j, count) {
        T total = 0;
        FOR_IN_WARP(k, x.size[1]) total += weight(first_row + j, k) * x(example, k);
        total = warp_sum(total);
        if (threadIdx.x % WARP == 0) logits[j] = bias ? total + bias(first_row + j) : total;
    }
    __syncthreads();
}

// Turn logits into log-probabilities, in place.
template <typename T>
__device__ void normalise(T* logits, Index count) {
    const auto by = block_normaliser<T>(count, [&](Index j) { return logits[j]; });
    FOR_IN_BLOCK(j, count) logits[j] = by.log_probability(logits[j]);
    __syncthreads();
}

// The same at the root, whose products come from a GEMM, without the bias.
template <typename T>
__device__ void normalise_root(const View<T>& root, Index example, const View<const T>& bias) {
    if (bias) FOR_IN_BLOCK(j, root.size[1]) root(example, j) += bias(j);
    normalise(&root(example, 0), root.size[1]);
}
