// The likeliest classes of a softmax tree, by a best-first search. A block takes one example.
#include "common.cuh"
#include "tree_nodes.cuh"

// The nodes whose parents have been opened, and that have not been taken yet. Every thread keeps the same `count`.
struct Frontier {
    double* scores;
    Index* nodes;
    Index count;

    template <typename T>
    __device__ void add(Index first_node, Index children, double above, const T* log_probs) {
        FOR_IN_BLOCK(j, children) scores[count + j] = above + log_probs[j], nodes[count + j] = first_node + j;
        count += children;
        __syncthreads();
    }

    // Where the best score is, with NaN as the worst. Of equal ones, that of the lowest rank(node).
    template <typename Rank>
    __device__ Index best(Rank rank) const {
        constexpr Index NONE = 0x7fffffffffffffffLL;
        double own = -infinity<double>();
        Index place = NONE;  // The rank times `count`, plus the position.
        FOR_IN_BLOCK(i, count) {
            const double score = scores[i] == scores[i] ? scores[i] : -infinity<double>();
            if (score < own) continue;
            place = at_most(rank(nodes[i]) * count + i, score > own ? NONE : place), own = score;
        }
        const double peak = block_reduce(own, [](double a, double b) { return at_least(a, b); });
        return block_reduce(own == peak ? place : NONE, [](Index a, Index b) { return at_most(a, b); }) % count;
    }

    __device__ void remove(Index at) {
        count--;
        __syncthreads();
        if (threadIdx.x == 0) scores[at] = scores[count], nodes[at] = nodes[count];
        __syncthreads();
    }
};

// A score only falls on the way down, so the classes leave the frontier in order. An inner node goes before a class of
// the same score, as one with a lower id may be below it. The three scratch arrays have a row for each block.
template <typename T>
__global__ void search(View<T> scores, View<Index> classes, View<T> root, View<T> log_probs,
                       View<double> frontier_scores, View<Index> frontier_nodes, View<const T> x, View<const T> weight,
                       View<const T> bias, View<const Index> excluded, Index padding, const Index* fan_outs,
                       const Index* first_rows, const Index* ids, const Index* columns) {
    FOR_EACH_ROW(example, x.size[0]) {
        Frontier frontier = {&frontier_scores(blockIdx.x, 0), &frontier_nodes(blockIdx.x, 0), 0};
        normalise_root(root, example, bias);
        frontier.add(1, root.size[1], 0, &root(example, 0));
        Index found = 0;
        while (found < scores.size[1] && frontier.count > 0) {
            const Index at = frontier.best([&](Index node) { return fan_outs[node] > 0 ? 0 : columns[node] + 1; });
            const Index node = frontier.nodes[at], children = fan_outs[node];
            const double score = frontier.scores[at];
            frontier.remove(at);
            if (children > 0) {
                T* own = &log_probs(blockIdx.x, 0);
                compute_logits(own, children, x, example, weight, bias, first_rows[node]);
                normalise(own, children);
                frontier.add(first_rows[node] + 1, children, score, own);
                continue;
            }
            if (excluded) {
                int matches = 0;
                FOR_IN_BLOCK(i, excluded.size[1]) matches += excluded(excluded.size[0] > 1 ? example : 0, i) == node;
                if (block_sum(matches) > 0) continue;
            }
            if (threadIdx.x == 0) scores(example, found) = score, classes(example, found) = ids[node];
            found++;
        }
        FOR_IN_BLOCK(i, scores.size[1] - found)
            scores(example, found + i) = -infinity<T>(), classes(example, found + i) = padding;
    }
}
