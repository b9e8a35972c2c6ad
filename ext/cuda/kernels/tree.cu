// Paths in a softmax tree. Node i > 0 owns row i - 1 of the weights, and an ignored target's node is the root, 0.
#include "common.cuh"
#include "teams.cuh"
#include "tree_nodes.cuh"

constexpr int PLANNING_THREADS = 256;  // The most that per_element gives a block.

__global__ void find_nodes(View<Index> nodes, const Index* targets, Index ignored, View<const Index> sorted_ids,
                           const Index* sorted_nodes, Index* record, Index check) {
    FOR_EACH(i, nodes.size[0]) {
        nodes(i) = 0;
        if (targets[i] == ignored) continue;
        const Index slot = first_above(sorted_ids.data, sorted_ids.size[0], targets[i]) - 1;
        if (slot >= 0 && sorted_ids(slot) == targets[i]) nodes(i) = sorted_nodes[slot];
        else report_stray(record, check, targets[i]);
    }
}

// Path i's length goes to lengths[i + 1], so that their running sums are the paths' bounds.
__global__ void measure_paths(Index* lengths, View<const Index> nodes, const Index* parents) {
    FOR_EACH(i, nodes.size[0])
        for (Index node = nodes(i); node > 0; node = parents[node]) lengths[i + 1]++;
}

__global__ void list_paths(View<Index> rows, const Index* bounds, View<const Index> nodes, const Index* parents) {
    FOR_EACH(i, nodes.size[0])
        for (Index node = nodes(i), at = bounds[i]; node > 0; node = parents[node]) rows(at++) = node - 1;
}

// The whole team: turn `sizes` into their running sums, and put in `starts` the sum of those before each.
__device__ inline void running_sums(const Team& team, const View<Index>& sizes, Index* starts, Index* block_sums) {
    __shared__ Index thread_sums[PLANNING_THREADS];
    const Index threads = Index(gridDim.x) * blockDim.x, span = (sizes.size[0] + threads - 1) / threads;
    const Index first = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * span;
    const Index last = at_most(first + span, sizes.size[0]);
    Index total = 0;
    for (Index i = first; i < last; i++) total += sizes(i);
    thread_sums[threadIdx.x] = total;
    total = block_sum(total);
    if (threadIdx.x == 0) block_sums[blockIdx.x] = total;
    team.sync();
    total = 0;
    FOR_IN_BLOCK(block, blockIdx.x) total += block_sums[block];
    total = block_sum(total);
    for (unsigned thread = 0; thread < threadIdx.x; thread++) total += thread_sums[thread];
    for (Index i = first; i < last; i++) {
        starts[i] = total;
        total += sizes(i);
        sizes(i) = total;
    }
    team.sync();
}

// One team. `nodes` is (examples, targets of each). `rows` gets the children's rows of each visited node, in order and
// padded, and `first_slots` where each such node's start. An example that has no target becomes -1 in `examples`.
__global__ void __launch_bounds__(PLANNING_THREADS)
plan_paths(unsigned* counters, View<Index> rows, Index* first_slots, Index* examples, View<Index> ends,
           Index* block_sums, View<const Index> nodes, const Index* parents, const Index* fan_outs,
           const Index* first_rows) {
    const Team team(counters, gridDim.x);
    FOR_EACH(node, ends.size[0]) ends(node) = 0;
    FOR_EACH(example, nodes.size[0]) examples[example] = -1;
    team.sync();
    FOR_EACH(i, nodes.size[0] * nodes.size[1]) {  // Threads that visit the same node write the same value.
        if (nodes[i] > 0) examples[i / nodes.size[1]] = i / nodes.size[1];
        for (Index node = nodes[i]; node > 0; node = parents[node]) ends(parents[node]) = fan_outs[parents[node]];
    }
    team.sync();
    running_sums(team, ends, first_slots, block_sums);
    FOR_EACH(slot, rows.size[0]) {
        const Index node = first_above(ends.data, ends.size[0], slot);
        rows(slot) = node == ends.size[0] ? -1 : first_rows[node] + slot - first_slots[node];
    }
}

template <typename T>
__global__ void normalise_roots(View<T> root, View<const T> bias) {
    FOR_EACH_ROW(example, root.size[0]) normalise_root(root, example, bias);
}

// `root` holds each example's log-probabilities there. If each has one target, it holds their products, and is
// normalised here. `lower` gets each target's log-probabilities at its other nodes, deepest first.
template <typename T>
__global__ void follow_paths(T* totals, View<T> root, View<T> lower, View<const T> x, View<const T> weight,
                             View<const T> bias, View<const Index> nodes, const Index* parents, const Index* fan_outs,
                             const Index* first_rows) {
    FOR_EACH_ROW(target, lower.size[0]) {
        const Index example = target / nodes.size[1];
        if (nodes.size[1] == 1) normalise_root(root, example, bias);
        double total = 0;
        Index node = nodes[target], offset = 0;
        for (; node > 0 && parents[node] > 0; node = parents[node]) {
            const Index parent = parents[node], count = fan_outs[parent];
            T* log_probs = &lower(target, offset);
            compute_logits(log_probs, count, x, example, weight, bias, first_rows[parent]);
            normalise(log_probs, count);
            total += log_probs[node - 1 - first_rows[parent]];
            offset += count;
        }
        if (threadIdx.x == 0) totals[target] = node > 0 ? total + root(example, node - 1) : 0;
    }
}

// A delta is the gradient of a logit: grad * (onehot(choice) - probability). This takes the nodes below the root.
// A node's children start at `weight_rows` in `weight`, and at `first_slots` in the gradients, which are added to.
// A caller that adds them up itself gives `delta_rows` and `delta_slots` instead, which get those for each delta.
template <typename T>
__global__ void follow_paths_backward(View<T> lower_deltas, View<T> x_grad, View<T> weight_grad, View<T> bias_grad,
                                      View<Index> delta_rows, View<Index> delta_slots, View<const T> grads,
                                      View<const T> lower, View<const T> x, View<const T> weight,
                                      View<const Index> nodes, const Index* parents, const Index* fan_outs,
                                      const Index* first_rows, const Index* weight_rows, const Index* first_slots) {
    FOR_EACH_ROW(target, lower.size[0]) {
        const T grad = grads(target);
        const Index example = target / nodes.size[1];
        for (Index node = nodes[target], offset = 0; node > 0 && parents[node] > 0; node = parents[node]) {
            const Index parent = parents[node], count = fan_outs[parent], slot = first_slots[parent];
            T* deltas = &lower_deltas(target, offset);
            FOR_IN_BLOCK(j, count) {
                deltas[j] = grad * ((j == node - 1 - first_rows[parent]) - exp(lower(target, offset + j)));
                if (bias_grad) atomicAdd(&bias_grad(slot + j), deltas[j]);
                if (delta_rows) delta_rows(target, offset + j) = weight_rows[parent] + j;
                if (delta_slots) delta_slots(target, offset + j) = slot + j;
            }
            __syncthreads();
            FOR_IN_BLOCK(k, x.size[1]) {
                T total = 0;
                for (Index j = 0; j < count; j++) {
                    if (x_grad) total += deltas[j] * weight(weight_rows[parent] + j, k);
                    if (weight_grad) atomicAdd(&weight_grad(slot + j, k), deltas[j] * x(example, k));
                }
                if (x_grad) atomicAdd(&x_grad(example, k), total);
            }
            offset += count;
        }
    }
}

// The root's deltas, summed over each example's targets, for a GEMM to use. This also clears the two gradients.
template <typename T>
__global__ void root_backward(View<T> deltas, View<T> weight_grad, View<T> bias_grad, View<const T> grads,
                              View<const T> root, View<const Index> nodes, const Index* parents) {
    if (weight_grad) FOR_EACH(i, weight_grad.size[0] * weight_grad.size[1]) weight_grad.data[i] = 0;
    if (bias_grad) FOR_EACH(i, bias_grad.size[0]) bias_grad(i) = 0;
    const Index targets = nodes.size[1];
    FOR_EACH_ROW(example, root.size[0]) {
        T total = 0;
        FOR_IN_BLOCK(i, targets) total += nodes(example, i) > 0 ? grads(example * targets + i) : 0;
        total = block_sum(total);
        FOR_IN_BLOCK(j, root.size[1]) deltas(example, j) = total == 0 ? 0 : -total * exp(root(example, j));
        for (Index i = 0; i < targets; i++) {  // Only the thread that wrote a delta adds to it, so the order is fixed.
            Index node = nodes(example, i);
            while (node > 0 && parents[node] > 0) node = parents[node];
            if (node > 0 && unsigned(node - 1) % blockDim.x == threadIdx.x)
                deltas(example, node - 1) += grads(example * targets + i);
        }
    }
}

template <typename T>
__global__ void draw_paths(double* scores, Index* classes, View<T> scratch, View<const T> x, View<const T> weight,
                           View<const T> bias, View<const double> uniforms, const Index* fan_outs,
                           const Index* first_rows, const Index* ids) {
    __shared__ Index choice;
    FOR_EACH_ROW(example, x.size[0]) {
        T* log_probs = &scratch(example, 0);
        double score = 0;
        Index node = 0;
        for (Index depth = 0; fan_outs[node] > 0; depth++) {
            compute_logits(log_probs, fan_outs[node], x, example, weight, bias, first_rows[node]);
            normalise(log_probs, fan_outs[node]);
            if (threadIdx.x == 0) {
                double remaining = uniforms(example, depth);
                choice = 0;
                for (Index j = 0; j < fan_outs[node] && !(remaining < 0); j++) {
                    const double probability = exp(double(log_probs[j]));
                    if (probability > 0) choice = j;  // What rounding leaves over goes to the last possible child.
                    remaining -= probability;
                }
                score += log_probs[choice];
            }
            __syncthreads();
            node = first_rows[node] + 1 + choice;
        }
        if (threadIdx.x > 0) continue;
        scores[example] = score;
        classes[example] = ids[node];
    }
}
