// One step of a recurrent layer, beside a GEMM for the recurrent product. A block takes one sequence, whose row in the
// packed arrays is `first` + its number.
#include "common.cuh"
#include "cells.cuh"

template <typename T>
__global__ void step_forward(Index first, Index count, Cell<T> cell, Forward<T> arrays, View<T> masked) {
    FOR_EACH_ROW(sequence, count) {
        T *h = &arrays.h(sequence, 0), *c = arrays.c ? &arrays.c(sequence, 0) : nullptr;
        cell_forward(cell, arrays, first + sequence, sequence, h, c, &masked(sequence, 0), true);
    }
}

// `masked_grad` has come back through the following step's product.
template <typename T>
__global__ void step_backward(Index first, Index count, Cell<T> cell, Backward<T> arrays, View<const T> masked_grad) {
    FOR_EACH_ROW(sequence, count) {
        T *h_grad = &arrays.h_grad(sequence, 0), *c_grad = arrays.c_grad ? &arrays.c_grad(sequence, 0) : nullptr;
        FOR_IN_BLOCK(i, cell.H) h_grad[i] += times_factor(cell, masked_grad(sequence, i), sequence, i);
        cell_backward(cell, arrays, first + sequence, h_grad, c_grad, &arrays.state_grads(first + sequence, 0), true);
    }
}
