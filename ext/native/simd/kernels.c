/* Compiled once for each instruction set and precision: setup.py defines VECTOR_BYTES, REAL_BITS and KERNEL_TABLE.
   Everything but the table is static, so the linker cannot give one instruction set another's code. */
#include "cells.h"
#include "dropout.h"
#include "gemm.h"
#include "optim.h"
#include "pack.h"
#include "pointwise.h"
#include "softmax.h"

const Kernels KERNEL_TABLE = {
    .itemsize = sizeof(real),
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_COLUMNS,
    .pack_b = pack_b,
    .multiply = multiply,
    .dot_rows = dot_rows,
    .maps = maps,
    .add = map_add,
    .sum_squares = sum_squares,
    .dropout = dropout,
    .normaliser = normaliser,
    .probabilities = probabilities,
    .log_probabilities = log_probabilities,
    .cells = {
        [CELL_LSTM] = {lstm_forward, lstm_backward},
        [CELL_GRU] = {gru_forward, gru_backward},
        [CELL_TANH] = {tanh_cell_forward, tanh_cell_backward},
        [CELL_RELU] = {relu_cell_forward, relu_cell_backward},
    },
    .sgd = sgd,
    .adam = adam,
};
