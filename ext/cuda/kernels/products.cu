// Small matrix products, which cuBLAS would take longer to start than this takes to finish.
// A block of SIDE * SIDE threads takes a square of the result, and goes through its sums DEPTH terms at a time.
#include "common.cuh"

constexpr int SIDE = 16, THREADS = SIDE * SIDE, DEPTH = 128, SHARE = SIDE * DEPTH / THREADS, RUN = 4;

template <typename T>
struct alignas(16) Run {  // Read from shared memory at once.
    T at[RUN];
};

// The last two axes of a stack of matrices, at one position of the others.
template <typename T>
struct Matrix {
    T* data;
    Index rows, columns, row_step, column_step;

    __device__ Matrix(const View<T>& stack, Index position) : data(stack.data) {
        const int last = stack.ndim - 1;
        rows = stack.size[last - 1], row_step = stack.step[last - 1];
        columns = stack.size[last], column_step = stack.step[last];
#pragma unroll 1
        for (int axis = last - 2; axis >= 0; axis--)
            data += position % stack.size[axis] * stack.step[axis], position /= stack.size[axis];
    }
};

// SIDE rows of `a` or columns of `b`, of which `count` exist. Neighbouring threads read neighbouring elements.
template <typename T>
struct Lines {
    const T* data;
    Index count, line_step, term_step;
    T held[SHARE];

    __device__ int line(int i) const { return term_step == 1 ? i / DEPTH : i % SIDE; }
    __device__ int term(int i) const { return term_step == 1 ? i % DEPTH : i / SIDE; }

    __device__ void fetch(Index start, Index stop) {
#pragma unroll
        for (int part = 0; part < SHARE; part++) {
            const int i = threadIdx.x + part * THREADS;
            const Index k = start + term(i);
            held[part] = line(i) < count && k < stop ? data[line(i) * line_step + k * term_step] : 0;
        }
    }

    __device__ void share(Run<T> (*tile)[DEPTH / RUN + 1]) const {
#pragma unroll
        for (int part = 0; part < SHARE; part++) {
            const int i = threadIdx.x + part * THREADS;
            tile[line(i)][term(i) / RUN].at[term(i) % RUN] = held[part];
        }
    }
};

// out[out_row:][:rows] = a[a_row:][:rows] @ b + bias, or += with `accumulate`, for each of `stacked` matrices.
template <typename T>
__global__ void multiply(Index out_row, Index a_row, Index rows, Index stacked, View<T> outs, View<const T> as,
                         View<const T> bs, View<const T> bias, bool accumulate) {
    __shared__ Run<T> left[SIDE][DEPTH / RUN + 1], right[SIDE][DEPTH / RUN + 1];  // The spare run staggers the banks.
    const Index down = (rows + SIDE - 1) / SIDE, across = (outs.size[outs.ndim - 1] + SIDE - 1) / SIDE;
    const int y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;
    FOR_EACH_ROW(square, stacked * down * across) {
        const Index position = square / (down * across), top = square / across % down * SIDE;
        const Index first = square % across * SIDE;
        const Matrix<T> out(outs, position);
        const Matrix<const T> a(as, position), b(bs, position);
        CHECK_INDEX(out_row + rows - 1, out.rows);
        CHECK_INDEX(a_row + rows - 1, a.rows);
        Lines<T> a_lines = {a.data + (a_row + top) * a.row_step, rows - top, a.row_step, a.column_step};
        Lines<T> b_lines = {b.data + first * b.column_step, b.columns - first, b.column_step, b.row_step};
        a_lines.fetch(0, b.rows), b_lines.fetch(0, b.rows);
        T total = 0;
        for (Index start = 0; start < b.rows; start += DEPTH) {
            __syncthreads();
            a_lines.share(left), b_lines.share(right);
            __syncthreads();
            if (start + DEPTH < b.rows) a_lines.fetch(start + DEPTH, b.rows), b_lines.fetch(start + DEPTH, b.rows);
            const int runs = (at_most(b.rows - start, Index(DEPTH)) + RUN - 1) / RUN;
            T sum = 0;
#pragma unroll 8
            for (int run = 0; run < runs; run++) {
                const Run<T> p = left[y][run], q = right[x][run];
#pragma unroll
                for (int i = 0; i < RUN; i++) sum += p.at[i] * q.at[i];
            }
            total += sum;
        }
        if (top + y >= rows || first + x >= out.columns) continue;
        T& place = out.data[(out_row + top + y) * out.row_step + (first + x) * out.column_step];
        place = accumulate ? place + total : bias ? total + bias(first + x) : total;
    }
}
