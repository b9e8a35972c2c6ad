// All the steps of a recurrent layer in one launch, with the recurrent weights in shared memory.
//
// A team takes every `teams`-th sequence, and each of its blocks holds a slice of the weights' columns. At each step a
// block writes its slice of the product to that step's own rows in global memory, and the team waits once. Then every
// block works out the whole cell for itself, so the state never leaves shared memory and normalising needs no more waits.
#include "common.cuh"
#include "teams.cuh"
#include "cells.cuh"

constexpr int MAX_THREADS = 512, TILE = 4;  // As in _runtime/persistent.pyx, which also works out the shared bytes.

struct Schedule {
    const Index* starts;  // Each step's first row, and then the end. Without them, every step has the whole batch.
    unsigned* counters;
    int steps, batch, team_size;
};

// One team's sequences. Those that are running at any step come first, as the batch is sorted by length.
struct Share {
    int teams, first;
    __device__ int sequence(int own) const { return first + own * teams; }
    __device__ int among(int running) const { return (running - first + teams - 1) / teams; }
};

struct Step {
    Index first_row;
    int running;
};

__device__ inline Step step_of(const Schedule& schedule, int number, bool descends) {
    const int time = descends ? schedule.steps - 1 - number : number;
    if (!schedule.starts) return {Index(time) * schedule.batch, schedule.batch};
    return {schedule.starts[time], int(schedule.starts[time + 1] - schedule.starts[time])};
}

template <typename T>
struct alignas(16) Quad {
    T at[4];
};

// A block's slice of `vectors @ matrix`, and all of its dynamic shared memory. Depths are padded to whole quads.
template <typename T>
struct Product {
    Quad<T> *weights, *vectors;  // (quads, slice) and (sequences, quads)
    T *states, *partial;  // (sequences, 2, H) and (TILE, parts, slice)
    int quads, slice, first_column, width, parts, H;

    __device__ Product(const View<const T>& matrix, const Team& team, int sequences, int H) : H(H) {
        const int depth = matrix.size[0];
        quads = (depth + 3) / 4, width = matrix.size[1];
        slice = (width + team.size - 1) / team.size, first_column = team.rank * slice;
        parts = at_most(at_least(int(blockDim.x) / slice, 1), at_most(quads, WARP));
        weights = (Quad<T>*)DYNAMIC_SHARED, vectors = weights + quads * slice;
        states = (T*)(vectors + sequences * quads), partial = states + sequences * 2 * H;
#pragma unroll 4
        for (int i = threadIdx.x; i < quads * slice; i += blockDim.x) {
            const int first = i / slice * 4, column = first_column + i % slice;
            Quad<T> quad;
#pragma unroll
            for (int k = 0; k < 4; k++) quad.at[k] = first + k < depth && column < width ? matrix(first + k, column) : 0;
            weights[i] = quad;
        }
        FOR_IN_BLOCK(own, sequences)
            for (int k = depth; k < 4 * quads; k++) vector(own)[k] = 0;
    }

    __device__ T* vector(int own) const { return (T*)(vectors + own * quads); }
    __device__ T* h(int own) const { return states + own * 2 * H; }
    __device__ T* c(int own) const { return h(own) + H; }

    // A thread takes one column, and every `parts`-th quad of the depth, for `count` <= N sequences.
    template <int N>
    __device__ void partial_sums(int first, int count) const {
        for (int item = threadIdx.x; item < parts * slice; item += blockDim.x) {
            T sums[N] = {};
            for (int q = item / slice, column = item % slice; q < quads; q += parts) {
                const Quad<T> w = weights[q * slice + column];
#pragma unroll
                for (int s = 0; s < N; s++) {
                    if (s >= count) continue;
                    const Quad<T> x = vectors[(first + s) * quads + q];
                    sums[s] += w.at[0] * x.at[0] + w.at[1] * x.at[1] + w.at[2] * x.at[2] + w.at[3] * x.at[3];
                }
            }
#pragma unroll
            for (int s = 0; s < N; s++) partial[s * parts * slice + item] = sums[s];
        }
    }

    // The whole block: write its columns of the first `count` sequences' rows. A barrier must follow.
    __device__ void multiply(const View<T>& out, Index first_row, const Share& share, int count) const {
        for (int first = 0; first < count; first += TILE) {
            const int tile = at_most(count - first, TILE);
            __syncthreads();  // The vectors are complete, and the last tile's partial sums have been read.
            if (tile == 1) partial_sums<1>(first, 1);
            else partial_sums<TILE>(first, tile);
            __syncthreads();
            for (int i = threadIdx.x; i < tile * slice; i += blockDim.x) {
                const int s = i / slice, column = i % slice;
                T total = 0;
                for (int part = 0; part < parts; part++) total += partial[(s * parts + part) * slice + column];
                if (first_column + column < width)
                    out(first_row + share.sequence(first + s), first_column + column) = total;
            }
        }
    }

    // Every team waits at least once between these two, so no block reads what its leader has stored.
    __device__ void load_states(const View<T>& all_h, const View<T>& all_c, const Share& share, int count) const {
        for (int own = 0; own < count; own++)
            FOR_IN_BLOCK(i, H) {
                h(own)[i] = all_h(share.sequence(own), i);
                if (all_c) c(own)[i] = all_c(share.sequence(own), i);
            }
    }

    __device__ void store_states(const View<T>& all_h, const View<T>& all_c, const Share& share, int count) const {
        for (int own = 0; own < count; own++)
            FOR_IN_BLOCK(i, H) {
                all_h(share.sequence(own), i) = h(own)[i];
                if (all_c) all_c(share.sequence(own), i) = c(own)[i];
            }
    }
};

// `weight` is (H, G).
template <typename T>
__global__ void __launch_bounds__(MAX_THREADS)
forward(Schedule schedule, bool descends, View<const T> weight, Cell<T> cell, Forward<T> arrays) {
    const Team team(schedule.counters, schedule.team_size);
    const Share share = {int(gridDim.x) / team.size, team.number};
    const int sequences = share.among(schedule.batch);
    const Product<T> product(weight, team, sequences, cell.H);
    product.load_states(arrays.h, arrays.c, share, sequences);
    for (int own = 0; own < sequences; own++)
        FOR_IN_BLOCK(i, cell.H) product.vector(own)[i] = times_factor(cell, product.h(own)[i], share.sequence(own), i);
    for (int number = 0; number < schedule.steps; number++) {
        const Step step = step_of(schedule, number, descends);
        const int count = share.among(step.running);
        if (count == 0) continue;
        product.multiply(arrays.from_state, step.first_row, share, count);
        team.sync();
        for (int own = 0; own < count; own++)
            cell_forward(cell, arrays, step.first_row + share.sequence(own), share.sequence(own), product.h(own),
                         product.c(own), product.vector(own), team.rank == 0);
    }
    if (team.rank == 0) product.store_states(arrays.h, arrays.c, share, sequences);
}

// `weight` is (G, H). `masked_grads` (rows, H) is where the blocks exchange their slices.
template <typename T>
__global__ void __launch_bounds__(MAX_THREADS)
backward(Schedule schedule, bool descends, View<const T> weight, Cell<T> cell, Backward<T> arrays,
         View<T> masked_grads) {
    const Team team(schedule.counters, schedule.team_size);
    const Share share = {int(gridDim.x) / team.size, team.number};
    const int sequences = share.among(schedule.batch);
    const Product<T> product(weight, team, sequences, cell.H);
    product.load_states(arrays.h_grad, arrays.c_grad, share, sequences);
    for (int number = 0; number < schedule.steps; number++) {
        const Step step = step_of(schedule, number, descends);
        const int count = share.among(step.running);
        if (count == 0) continue;
        for (int own = 0; own < count; own++)
            cell_backward(cell, arrays, step.first_row + share.sequence(own), product.h(own), product.c(own),
                          product.vector(own), team.rank == 0);
        product.multiply(masked_grads, step.first_row, share, count);
        team.sync();
        for (int own = 0; own < count; own++) {
            const int sequence = share.sequence(own);
            FOR_IN_BLOCK(i, cell.H)
                product.h(own)[i] += times_factor(cell, masked_grads(step.first_row + sequence, i), sequence, i);
        }
    }
    if (team.rank == 0) product.store_states(arrays.h_grad, arrays.c_grad, share, sequences);
}
