// Chosen rows of a matrix. An id of -1 is padding.
#include "common.cuh"

template <typename T>
__global__ void gather(View<T> rows, View<const T> table, View<const Index> ids) {
    const Index width = rows.size[1];
    FOR_EACH(i, rows.size[0] * width) {
        const Index row = i / width, column = i % width;
        rows(row, column) = ids(row) < 0 ? 0 : table(ids(row), column);
    }
}

template <typename T>
__global__ void scatter_add(View<T> table, View<const Index> ids, View<const T> rows) {
    const Index width = rows.size[1];
    FOR_EACH(i, rows.size[0] * width) {
        const Index row = i / width, column = i % width;
        if (ids(row) >= 0) atomicAdd(&table(ids(row), column), rows(row, column));
    }
}

// A run is the places in `order` that hold one id. A few ids find their places by counting those that come before
// them, with a block for each. A run's length goes to its first place in `lengths`, and 0 to its others.
__global__ void rank_ids(Index count, Index* order, int* lengths, const Index* ids) {
    FOR_EACH_ROW(i, count) {
        const Bits id = ids[i];  // Padding goes last.
        int below = 0, earlier = 0, equal = 0;
        FOR_IN_BLOCK(j, count) {
            const Bits other = ids[j];
            below += other < id, earlier += other == id && j < i, equal += other == id;
        }
        below = block_sum(below), earlier = block_sum(earlier), equal = block_sum(equal);
        if (threadIdx.x == 0) order[below + earlier] = i, lengths[below + earlier] = earlier ? 0 : equal;
    }
}

// What the block of place `at` fills: the slot of the run that starts there, or -1; and the slot `at`, if no run has it.
struct Slots {
    Index of_run;
    bool is_spare;
};

__device__ inline Slots list_id(Index at, Index count, Index* distinct, Index id, const int* lengths) {
    int before = 0, runs = 0;
    FOR_IN_BLOCK(j, count) before += lengths[j] > 0 && j < at, runs += lengths[j] > 0;
    before = block_sum(before), runs = block_sum(runs);
    if (threadIdx.x == 0 && lengths[at] > 0) distinct[before] = id;
    if (threadIdx.x == 0 && at >= runs) distinct[at] = -1;
    return {lengths[at] > 0 ? before : -1, at >= runs};
}

__global__ void list_ranked(Index count, Index* distinct, Index* starts, const Index* ids, const Index* order,
                            const int* lengths) {
    FOR_EACH_ROW(at, count) {
        const Slots slots = list_id(at, count, distinct, ids[order[at]], lengths);
        if (threadIdx.x > 0) continue;
        if (slots.of_run >= 0) starts[slots.of_run] = at;
        if (slots.is_spare) starts[at] = count;
        if (at == 0) starts[count] = count;
    }
}

template <typename T>
__global__ void sum_ranked(View<T> sums, View<const T> rows, Index* distinct, const Index* ids, const Index* order,
                           const int* lengths) {
    FOR_EACH_ROW(at, sums.size[0]) {
        const Index id = ids[order[at]], length = id < 0 ? 0 : lengths[at];
        const Slots slots = list_id(at, sums.size[0], distinct, id, lengths);
        FOR_IN_BLOCK(column, sums.size[1]) {
            double total = 0;
            for (Index term = 0; term < length; term++) total += rows(order[at + term], column);
            if (slots.of_run >= 0) sums(slots.of_run, column) = total;
            if (slots.is_spare) sums(at, column) = 0;
        }
    }
}

// These three take many ids, whose `order` comes from a sort. The first also starts `distinct` as padding.
__global__ void mark_runs(Index count, Index* is_first, Index* distinct, const Index* ids, const Index* order) {
    FOR_EACH(i, count) {
        is_first[i] = i == 0 || ids[order[i]] != ids[order[i - 1]];
        distinct[i] = -1;
    }
}

__global__ void list_runs(Index count, Index* distinct, Index* starts, const Index* ids, const Index* order,
                          const Index* is_first, const Index* runs_so_far) {
    FOR_EACH(i, count) {
        if (!is_first[i]) continue;
        distinct[runs_so_far[i] - 1] = ids[order[i]];
        starts[runs_so_far[i] - 1] = i;
    }
}

template <typename T>
__global__ void sum_runs(View<T> sums, View<const T> rows, const Index* ids, const Index* order,
                         const Index* distinct, const Index* starts) {
    const Index count = sums.size[0], width = sums.size[1];
    FOR_EACH(i, count * width) {
        const Index slot = i / width, column = i % width, id = distinct[slot];
        double total = 0;
        if (id >= 0)
            for (Index at = starts[slot]; at < count && ids[order[at]] == id; at++) total += rows(order[at], column);
        sums(slot, column) = total;
    }
}

// `ids` are distinct. A row that was scaled earlier is at the limit only up to rounding.
template <typename T>
__global__ void limit_norms(View<T> table, View<const Index> ids, double max_norm, bool* has_changed) {
    FOR_EACH_ROW(slot, ids.size[0]) {
        const Index row = ids(slot);
        if (row < 0) continue;
        double total = 0;
        FOR_IN_BLOCK(i, table.size[1]) total += double(table(row, i)) * table(row, i);
        const double norm = sqrt(block_sum(total));
        if (!(norm > max_norm * (1 + 1e-6))) continue;
        FOR_IN_BLOCK(i, table.size[1]) table(row, i) = table(row, i) * max_norm / (norm + 1e-7);
        if (threadIdx.x == 0) *has_changed = true;
    }
}

__global__ void check_ids(Index count, Index* ids, Index limit, Index ignored, Index* record, Index check) {
    FOR_EACH(i, count) {
        if ((ids[i] >= 0 && ids[i] < limit) || ids[i] == ignored) continue;
        report_stray(record, check, ids[i]);
        ids[i] = 0;
    }
}

// One block.
__global__ void count_other_than(Index* found, View<const Index> ids, Index ignored) {
    Index total = 0;
    FOR_IN_BLOCK(i, ids.size[0]) total += ids(i) != ignored;
    total = block_sum(total);
    if (threadIdx.x == 0) *found = total;
}
