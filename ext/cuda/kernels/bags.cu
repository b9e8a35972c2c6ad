// Bags of rows of a table. A thread takes one column of one bag. A sum leaves out an id of -1.
#include "common.cuh"

__global__ void check_bounds(View<Index> bounds, View<const Index> given, Index* record, Index check) {
    const Index last = given(given.size[0] - 1);
    FOR_EACH(i, bounds.size[0]) {
        if (i == 0 ? given(i) != 0 : given(i) < given(i - 1)) report_stray(record, check, given(i));
        bounds(i) = at_most(at_least(given(i), Index(0)), last);
    }
}

template <typename T>
__global__ void sums(View<T> rows, View<const T> table, View<const Index> ids, View<const Index> bounds,
                     View<const T> weights) {
    FOR_EACH(i, rows.size[0] * rows.size[1]) {
        const Index bag = i / rows.size[1], column = i % rows.size[1];
        double total = 0;
        for (Index at = bounds(bag); at < bounds(bag + 1); at++)
            if (ids(at) >= 0) total += table(ids(at), column) * (weights ? weights(at) : 1);
        rows(bag, column) = total;
    }
}

// The first of equal values wins, and the last NaN.
template <typename T>
__global__ void maxima(View<T> rows, Index* winners, View<const T> table, View<const Index> ids,
                       View<const Index> bounds) {
    FOR_EACH(i, rows.size[0] * rows.size[1]) {
        const Index bag = i / rows.size[1], column = i % rows.size[1];
        T best = 0;
        Index winner = -1;
        for (Index at = bounds(bag); at < bounds(bag + 1); at++) {
            const T next = table(ids(at), column);
            if (winner < 0 || next > best || next != next) best = next, winner = at;
        }
        rows(bag, column) = best, winners[i] = winner;
    }
}

template <typename T>
__global__ void dots(T* products, View<const T> table, View<const Index> ids, const Index* owners, View<const T> rows) {
    FOR_EACH_ROW(at, ids.size[0]) {
        T total = 0;
        FOR_IN_BLOCK(column, table.size[1]) total += table(ids(at), column) * rows(owners[at], column);
        total = block_sum(total);
        if (threadIdx.x == 0) products[at] = total;
    }
}

template <typename T>
__global__ void add_to_winners(View<T> rows, View<const T> grad, const Index* winners, const Index* slots) {
    FOR_EACH(i, grad.size[0] * grad.size[1]) {
        const Index bag = i / grad.size[1], column = i % grad.size[1];
        if (winners[i] >= 0) atomicAdd(&rows(slots[winners[i]], column), grad(bag, column));
    }
}
