from libc.stdint cimport int64_t
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, Product


# ext/native/cells.h documents every field.
cdef extern from "cells.h" nogil:
    enum: CELL_LSTM, CELL_GRU, CELL_TANH, CELL_RELU, CELL_COUNT
    enum: BIAS_IH, BIAS_HH, PEEPHOLE, GAIN_IH, GAIN_HH, GAIN_C, BIAS_C, VECTOR_COUNT
    enum: SCALE_COUNT

    ctypedef struct Record:
        ptrdiff_t size, memory, h_before, h_masked, from_input, from_state, normal_c, scales

    ctypedef struct CellStep:
        ptrdiff_t rows, hidden, joint
        bint is_normalised, has_peepholes
        Record record
        char* records
        char* h
        char* c
        char* output
        ptrdiff_t output_row
        char* vectors
        char* vector_grads

    ctypedef struct Cell:
        void (*forward)(const CellStep*) noexcept nogil
        void (*backward)(const CellStep*) noexcept nogil

    ctypedef struct CellKernels:
        Cell cells[CELL_COUNT]
        void (*mask_state)(const CellStep*, const void*) noexcept nogil
        void (*add_masked)(const CellStep*, const void*, const void*) noexcept nogil

    const CellKernels* cell_kernels(const Kernels* shared)


cdef enum:
    MIN_STEPS_TO_PACK = 3


# Rows [start, start + size) of the recurrent weights, whose product goes to the field at `offset` of a record.
cdef struct Part:
    ptrdiff_t start, size, offset


# One pass over all the steps.
cdef struct StepLoop:
    const Kernels* kernels
    int cell
    bint is_backward, descending
    bint keeps  # If not, nobody reads the records afterwards.
    ptrdiff_t steps
    int64_t* starts  # (steps + 1): step t has the rows [starts[t], starts[t + 1]).
    ptrdiff_t vector_size  # Of whole.vectors.
    CellStep whole  # The arrays from their first row; `rows` counts the records.
    char* factors  # (batch, H): the dropout of the state, or NULL.
    int part_count
    Part parts[2]


# Forward starts with `projection`, the product of the input, unless that is NULL, and returns None. Backward returns
# a matrix whose first row has the gradients of whole.vectors.
cdef ndarray run_by_sequence(const StepLoop* loop, ndarray weight, const Product* projection)

cdef double cost_of_sweep(const StepLoop* loop, ndarray weight) noexcept

# The recurrent product of one part, still to be connected to a step.
cdef Product product_of_part(const StepLoop* loop, int index, ndarray weight) noexcept


cdef inline ptrdiff_t batch_of(const StepLoop* loop) noexcept nogil:
    return loop.starts[1] if loop.steps > 0 else 0


cdef inline char* row_at(char* matrix, ptrdiff_t row, ptrdiff_t row_bytes) noexcept nogil:
    return NULL if matrix == NULL else matrix + row * row_bytes


cdef inline CellStep step_at(const StepLoop* loop, ptrdiff_t count, ptrdiff_t first, ptrdiff_t stop) noexcept nogil:
    """The sequences [first, stop) after `count` steps. `rows` is not positive if none of them is running."""
    cdef ptrdiff_t time = loop.steps - 1 - count if loop.descending else count
    cdef ptrdiff_t row = loop.starts[time] + first, itemsize = loop.kernels.itemsize
    cdef CellStep step = loop.whole
    step.rows = min(loop.starts[time + 1] - loop.starts[time], stop) - first
    step.records += row * step.record.size * itemsize
    step.output = row_at(step.output, row, step.output_row * itemsize)
    step.h, step.c = row_at(step.h, first, step.hidden * itemsize), row_at(step.c, first, step.hidden * itemsize)
    return step


cdef inline Product connect(
    const StepLoop* loop, Product product, const CellStep* step, ptrdiff_t field, char* state, ptrdiff_t state_row
) noexcept nogil:
    """Forward, the product goes from `state` to the `field` of the step's records. Backward, the other way."""
    cdef char* records = step.records + field * loop.kernels.itemsize
    product.m = step.rows
    if loop.is_backward:
        product.a, product.a_row, product.c, product.c_row = records, step.record.size, state, state_row
    else:
        product.a, product.a_row, product.c, product.c_row = state, state_row, records, step.record.size
    return product
