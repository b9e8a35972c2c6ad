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

// A run is the positions in `order` that hold one id. This also starts `distinct` as padding.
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
        T total = 0;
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
