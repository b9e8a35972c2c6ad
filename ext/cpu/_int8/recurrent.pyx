"""One direction of a recurrent layer with 8-bit weights, forward only. The cells are those of float32."""
cimport numpy as cnp
from libc.string cimport memcpy, memset
from numpy cimport ndarray

from pydl._core.cpu._int8.matrix cimport Matrix
from pydl._core.cpu._rnn.by_sequence cimport (
    BIAS_HH, BIAS_IH, CELL_GRU, CELL_LSTM, CELL_RELU, CELL_TANH, GAIN_IH, PEEPHOLE, SCALE_COUNT, VECTOR_COUNT, Cell,
    CellStep, Record, cell_kernels,
)
from pydl._core.cpu._runtime.native cimport Kernels
from pydl._core.cpu._runtime.runtime cimport kernels_for, run_spans
from pydl._core.cpu.memory cimport data, indices, length, new_matrix, stride, with_contiguous_rows, zeros

cnp.import_array()

cdef dict CELLS = {"lstm": CELL_LSTM, "gru": CELL_GRU, "tanh": CELL_TANH, "relu": CELL_RELU}

cdef enum:
    PIECE_ROWS = 96  # The input is multiplied for so many rows at once, or for one step's.


cdef struct Job:
    const Kernels* kernels
    Cell cell
    CellStep step


cdef void advance(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef CellStep step = job.step
    cdef ptrdiff_t row
    step.rows = 1
    for row in range(start, stop):
        step.records = job.step.records + 4 * row * step.record.size
        step.output, step.h = job.step.output + 4 * row * step.output_row, job.step.h + 4 * row * step.hidden
        step.c = NULL if job.step.c == NULL else job.step.c + 4 * row * step.hidden
        if not step.is_normalised:
            job.kernels.add(step.joint, step.records, step.records, 1, step.records + 4 * step.record.from_state, 1)
        job.cell.forward(&step)


cdef Record record_of(const CellStep* step, ptrdiff_t gates) noexcept:
    """Each product has a field of its own. So a GRU's `memory` can be the last columns of the state's."""
    cdef Record record
    record.from_state, record.h_before, record.h_masked = gates, 2 * gates, 2 * gates
    record.memory, record.size = 2 * gates + step.hidden, 2 * gates + 2 * step.hidden
    record.from_input, record.normal_c, record.scales = 0, 0, 0
    if step.is_normalised:
        record.from_input, record.normal_c = record.size, record.size + gates
        record.scales = record.normal_c + step.hidden
        record.size = record.scales + SCALE_COUNT
    elif step.joint < gates:
        record.memory = record.from_state + step.joint
    return record


def run(
    str cell, ndarray batch_sizes not None, bint reverse, Matrix weight_ih not None, Matrix weight_hh not None,
    list vectors not None, ndarray x not None, ndarray h not None, ndarray c, ndarray output not None,
):
    """As `rnn.Layer` and its `forward`. The `vectors` are contiguous."""
    x = with_contiguous_rows(x)
    cdef ptrdiff_t gates = weight_hh.weights.rows, hidden = weight_hh.weights.columns, steps = length(batch_sizes, 0)
    cdef int kind = CELLS[cell]
    cdef Job job
    memset(&job, 0, sizeof(job))
    cdef CellStep* step = &job.step
    job.kernels = kernels_for(h)
    job.cell = cell_kernels(job.kernels).cells[kind]
    step.hidden, step.joint = hidden, 2 * hidden if kind == CELL_GRU else gates
    step.has_peepholes, step.is_normalised = vectors[PEEPHOLE] is not None, vectors[GAIN_IH] is not None
    step.record, step.h, step.c, step.output_row = record_of(step, gates), data(h), data(c), stride(output, 0)

    cdef const float* bias_ih = NULL if step.is_normalised else <float*>data(vectors[BIAS_IH])
    cdef const float* bias_hh = NULL if step.is_normalised else <float*>data(vectors[BIAS_HH])
    cdef ndarray vector, table
    cdef ptrdiff_t index
    step.vectors = data(h)  # Unread, unless the cells need the table.
    if step.has_peepholes or step.is_normalised:
        table = zeros((<int>VECTOR_COUNT, gates), h.descr)
        step.vectors = data(table)
        for index, vector in enumerate(vectors):
            if vector is not None:
                memcpy(step.vectors + 4 * index * gates, data(vector), cnp.PyArray_NBYTES(vector))
        job.kernels.add(step.joint, step.vectors, step.vectors, 1, step.vectors + 4 * <int>BIAS_HH * gates, 1)

    cdef ptrdiff_t total = length(x, 0), size = step.record.size, room = min(total, max(PIECE_ROWS, length(h, 0)))
    cdef ndarray records = new_matrix(room, size, h.descr)
    cdef float* first_record = <float*>data(records)
    cdef ptrdiff_t count, rows, start, done = 0, piece_start = 0, piece_stop = 0
    for count in range(steps):
        rows = indices(batch_sizes)[steps - 1 - count if reverse else count]
        start, done = total - done - rows if reverse else done, done + rows
        if not piece_start <= start <= piece_stop - rows:
            piece_start = max(start + rows - room, 0) if reverse else start
            piece_stop = start + rows if reverse else min(start + room, total)
            weight_ih.multiply(
                piece_stop - piece_start, <float*>data(x) + piece_start * stride(x, 0), stride(x, 0), 0, gates, bias_ih,
                first_record + step.record.from_input, size,
            )
        step.records = <char*>(first_record + (start - piece_start) * size)
        step.output = data(output) + 4 * start * step.output_row
        weight_hh.multiply(
            rows, <float*>step.h, hidden, 0, gates, bias_hh, <float*>step.records + step.record.from_state, size
        )
        run_spans(advance, &job, rows, 3.0 * rows * gates)
