"""One direction of one recurrent layer, on packed sequences.

Only the product with the recurrent weights has to go step by step; all others are one GEMM over the whole input.
"""
cimport cython
cimport numpy as cnp
from libc.string cimport memcpy
from numpy cimport ndarray

from pydl._core.cpu._gemm.blocks cimport LINE_BYTES
from pydl._core.cpu._gemm.parallel cimport multiply, multiply_together
from pydl._core.cpu._gemm.serial cimport product_of
from pydl._core.cpu._rnn.by_sequence cimport (
    BIAS_HH, BIAS_IH, CELL_GRU, CELL_LSTM, CELL_RELU, CELL_TANH, SCALE_COUNT, VECTOR_COUNT, Part, Record, StepLoop,
    run_by_sequence,
)
from pydl._core.cpu._rnn.by_unit cimport run_by_unit, unit_groups_for
from pydl._core.cpu._rnn.repeats cimport Repeats, find_repeats
from pydl._core.cpu._runtime.native cimport Product
from pydl._core.cpu._runtime.runtime cimport ceil_divide, product_kernels_for
from pydl._core.cpu.memory cimport (
    aligned, contiguous, copy, data, empty, indices, length, new_indices, shape_of, stride, with_contiguous_rows, zeros,
)

import numpy

cnp.import_array()

cdef dict CELLS = {"lstm": CELL_LSTM, "gru": CELL_GRU, "tanh": CELL_TANH, "relu": CELL_RELU}

cdef enum:
    # A forward pass that keeps nothing goes through a long input in pieces of at least this size.
    PIECE_ROWS = 1024
    PIECE_BYTES = 2 << 20
    MAX_FACTORED_ROWS = 128  # Too few to be searched for repeats, whose merging would overwrite the factors.


cdef inline ptrdiff_t add_field(Record* record, ptrdiff_t size, ptrdiff_t line) noexcept:
    cdef ptrdiff_t offset = record.size
    record.size += ceil_divide(size, line) * line
    return offset


cdef Record record_of(const StepLoop* loop, ptrdiff_t gates) noexcept:
    cdef ptrdiff_t hidden = loop.whole.hidden, line = LINE_BYTES // loop.kernels.itemsize
    cdef bint is_normalised = loop.whole.is_normalised
    cdef Record record
    record.size = 0
    add_field(&record, gates, line)
    record.memory = add_field(&record, hidden if gates > hidden else 0, line)
    record.h_before = add_field(&record, hidden, line)
    record.h_masked = record.h_before if loop.factors == NULL else add_field(&record, hidden, line)
    record.from_input = add_field(&record, gates, line) if is_normalised else 0
    record.from_state = add_field(&record, gates, line) if is_normalised else 0
    record.normal_c = add_field(&record, hidden, line) if is_normalised and loop.cell == CELL_LSTM else 0
    record.scales = add_field(&record, SCALE_COUNT, line) if is_normalised else 0
    record.size |= line  # An odd number of lines spreads a column of the records over all of a cache's sets.
    return record


cdef ndarray starts_of(ndarray batch_sizes):
    cdef ndarray starts = new_indices(length(batch_sizes, 0) + 1)
    cdef ptrdiff_t time
    indices(starts)[0] = 0
    for time in range(length(batch_sizes, 0)):
        indices(starts)[time + 1] = indices(starts)[time] + indices(batch_sizes)[time]
    return starts


@cython.final
cdef class Layer:
    """One direction of one layer on one input. `forward` keeps here what `backward` needs, if `keeps`.

    `vectors` is (bias_ih, bias_hh, weight_ch, gain_ih, gain_hh, gain_c, bias_c), with None for those that the layer
    lacks. `factors` (batch, H), unless None, multiplies h on its way into each recurrent product. `may_repeat`
    says that the input is worth searching for equal rows.
    """

    cdef StepLoop loop
    cdef bint reverse, may_repeat
    cdef ndarray batch_sizes, weight_ih, weight_hh, factors
    cdef ndarray vectors  # A copy, laid out as the cell kernels read it.
    cdef ptrdiff_t vector_sizes[VECTOR_COUNT]
    cdef ndarray x, first_h, first_c, records
    cdef Repeats repeats  # Those of x, if it has enough.

    def __init__(
        self, str cell, ndarray batch_sizes not None, bint reverse, ndarray weight_ih not None,
        ndarray weight_hh not None, tuple vectors not None, ndarray factors, bint keeps, bint may_repeat,
    ):
        self.batch_sizes, self.reverse, self.loop.keeps = batch_sizes, reverse, keeps
        self.weight_ih, self.weight_hh, self.may_repeat = aligned(weight_ih), aligned(weight_hh), may_repeat
        self.factors = None if factors is None else contiguous(factors)
        cdef StepLoop* loop = &self.loop
        cdef ptrdiff_t gates = length(weight_hh, 0), hidden = length(weight_hh, 1)
        loop.kernels, loop.cell, loop.factors = product_kernels_for(weight_hh), CELLS[cell], data(self.factors)
        cdef ptrdiff_t joint = 2 * hidden if loop.cell == CELL_GRU else gates
        loop.whole.hidden, loop.whole.joint = hidden, joint
        loop.whole.has_peepholes, loop.whole.is_normalised = vectors[2] is not None, vectors[3] is not None
        cdef Record record = record_of(loop, gates)
        loop.whole.record, loop.part_count = record, 1 if joint == gates else 2
        loop.parts[0] = Part(0, joint, record.from_state)
        loop.parts[1] = Part(joint, hidden, record.from_state + joint if loop.whole.is_normalised else record.memory)
        self.copy_vectors(vectors)

    cdef int copy_vectors(self, tuple vectors) except -1:
        cdef ptrdiff_t gates = length(self.weight_hh, 0), count = 2
        cdef ndarray vector
        if self.loop.whole.has_peepholes or self.loop.whole.is_normalised:
            count = VECTOR_COUNT
        self.vectors = zeros((count, gates), self.weight_hh.dtype)
        self.loop.whole.vectors, self.loop.vector_size = data(self.vectors), count * gates
        for index in range(count):
            if vectors[index] is not None:
                vector = contiguous(vectors[index])
                self.vector_sizes[index] = length(vector, 0)
                memcpy(self.vector_at(self.vectors, index), data(vector), cnp.PyArray_NBYTES(vector))
        cdef char* bias = self.vector_at(self.vectors, BIAS_IH)
        self.loop.kernels.add(self.loop.whole.joint, bias, bias, 1, self.vector_at(self.vectors, BIAS_HH), 1)
        return 0

    cdef inline char* vector_at(self, ndarray vectors, ptrdiff_t index) noexcept:
        return data(vectors) + index * length(self.weight_hh, 0) * self.loop.kernels.itemsize

    cdef inline char* field_at(self, ndarray records, ptrdiff_t offset) noexcept:
        return data(records) + offset * self.loop.kernels.itemsize

    cdef inline ndarray from_input(self, ndarray records):
        cdef ptrdiff_t start = self.loop.whole.record.from_input
        return records[:, start:start + length(self.weight_ih, 0)]

    cdef StepLoop loop_over(self, bint is_backward, ndarray starts, ndarray records, h, c, ndarray output) noexcept:
        cdef StepLoop loop = self.loop
        loop.is_backward, loop.descending = is_backward, is_backward != self.reverse
        loop.whole.rows, loop.whole.records = length(records, 0), data(records)
        loop.whole.h, loop.whole.c, loop.whole.output = data(h), data(c), data(output)
        loop.whole.output_row = 0 if output is None else stride(output, 0)
        loop.steps, loop.starts = length(starts, 0) - 1, indices(starts)
        return loop

    cdef ndarray run_steps(self, const StepLoop* loop, const Product* projection, ptrdiff_t groups):
        if groups > 0:
            return run_by_unit(loop, self.weight_hh, projection, groups)
        return run_by_sequence(loop, self.weight_hh, projection)

    cdef Repeats repeats_in(self, ndarray x):
        return find_repeats(x, length(self.weight_ih, 0), self.loop.keeps) if self.may_repeat else None

    cdef ndarray run_forward(self, ndarray batch_sizes, ndarray x, h, c, output):
        cdef ndarray starts = starts_of(batch_sizes)
        cdef ndarray records = empty((length(x, 0), self.loop.whole.record.size), x.dtype)
        cdef StepLoop loop = self.loop_over(False, starts, records, h, c, output)
        cdef Repeats repeats = self.repeats
        cdef ptrdiff_t groups = unit_groups_for(&loop, self.weight_hh)  # Once: another thread may resize the pool.
        if not loop.keeps and groups == 0:  # Groups may each project their own units.
            repeats = self.repeats_in(x)
        cdef Product projection = product_of(x if repeats is None else repeats.distinct, self.weight_ih.T, records)
        projection.c = self.field_at(records, self.loop.whole.record.from_input)
        projection.bias = NULL if self.loop.whole.is_normalised else self.vector_at(self.vectors, BIAS_IH)
        if repeats is not None:
            multiply(loop.kernels, &projection)
            repeats.spread(self.from_input(records))
        self.run_steps(&loop, &projection if repeats is None else NULL, groups)
        return records

    cdef list pieces(self):
        """The slices of steps and of rows of each piece, in the order that they are run."""
        cdef ptrdiff_t record_bytes = self.loop.whole.record.size * self.loop.kernels.itemsize
        cdef ptrdiff_t limit = max(PIECE_ROWS, PIECE_BYTES // record_bytes)
        cdef ptrdiff_t time, row = 0, first_time = 0, first_row = 0, steps = length(self.batch_sizes, 0)
        pieces = []
        for time in range(1, steps + 1):
            row += indices(self.batch_sizes)[time - 1]
            if time == steps or row - first_row >= limit:
                pieces.append((slice(first_time, time), slice(first_row, row)))
                first_time, first_row = time, row
        return pieces[::-1] if self.reverse else pieces

    def forward(self, ndarray x not None, ndarray h not None, ndarray c, ndarray output not None, Layer twin=None):
        """Run x (rows, features) into output (rows, H), taking contiguous h and c (batch, H) from first to last.

        For a single step, `output` may be `h`. `twin` is the other direction, if that has run on `x`: both must number
        the distinct rows alike, which two searches might not.
        """
        x = aligned(x)
        if self.loop.keeps:
            self.x, self.first_h, self.first_c = x, copy(h), None if c is None else copy(c)
            self.repeats = self.repeats_in(x) if twin is None else twin.repeats
            self.records = self.run_forward(self.batch_sizes, x, h, c, output)
        elif length(x, 0) <= PIECE_ROWS:
            self.run_forward(self.batch_sizes, x, h, c, output)
        else:
            for steps, rows in self.pieces():
                self.run_forward(self.batch_sizes[steps], x[rows], h, c, output[rows])

    cdef ndarray take_records(self):
        """Backward overwrites the records, so a second one through the same graph has to make them again."""
        records, self.records = self.records, None
        if records is not None:
            return records
        output = empty((length(self.x, 0), self.loop.whole.hidden), self.x.dtype)
        c = None if self.first_c is None else copy(self.first_c)
        return self.run_forward(self.batch_sizes, self.x, copy(self.first_h), c, output)

    cdef list weight_factors(self, ndarray records, ndarray term_grads):
        cdef Record record = self.loop.whole.record
        cdef Part part
        cdef list parts = []
        for part in self.loop.parts[:self.loop.part_count]:
            parts.append(records[:, part.offset:part.offset + part.size])
        from_state = parts[0] if len(parts) == 1 else numpy.concatenate(parts, 1)
        return [
            (term_grads, self.x),
            (from_state, records[:, record.h_masked:record.h_masked + self.loop.whole.hidden]),
        ]

    cdef ndarray plan_state_weight_grad(self, ndarray records, Product* products):
        """The gradient of weight_hh, which `products` (part_count) are still to compute."""
        cdef ndarray grad = empty(shape_of(self.weight_hh), records.dtype)
        cdef Product product = product_of(records.T, records, grad)
        product.n, product.b = self.loop.whole.hidden, self.field_at(records, self.loop.whole.record.h_masked)
        cdef Part part
        for index in range(self.loop.part_count):
            part = self.loop.parts[index]
            product.m, product.a = part.size, self.field_at(records, part.offset)
            product.c = self.field_at(grad, part.start * product.n)
            products[index] = product
        return grad

    cdef Product plan_x_grad(self, ndarray term_grads, ndarray x_grad, bint accumulate) noexcept:
        cdef Product product = product_of(term_grads, self.weight_ih, x_grad)
        product.accumulate = accumulate
        return product

    cdef list vector_grads(self, ndarray sums):
        cdef ptrdiff_t joint_bytes = self.loop.whole.joint * self.loop.kernels.itemsize
        cdef ndarray grad
        memcpy(self.vector_at(sums, BIAS_HH), self.vector_at(sums, BIAS_IH), joint_bytes)
        grads = []
        for index in range(<int>VECTOR_COUNT):
            if self.vector_sizes[index] > 0:
                grad = empty((self.vector_sizes[index],), sums.dtype)
                memcpy(data(grad), self.vector_at(sums, index), cnp.PyArray_NBYTES(grad))
                grads.append(grad)
        return grads

    def distinct_ids(self, ndarray ids not None):
        """From an id for each row of x, one for each of its distinct rows. None if backward cannot work by those."""
        return None if self.repeats is None else self.repeats.distinct_ids(ids)

    def backward(
        self, ndarray output_grad, ndarray h_grad not None, ndarray c_grad, ndarray x_grad, bint accumulate,
        bint for_weights,
    ):
        """Take contiguous h_grad and c_grad from the last state to the first.

        x's gradient is written to `x_grad`, or added if `accumulate`. Either of `output_grad` and `x_grad` may be None.
        If `x_grad` has a row for each of `distinct_ids`, it gets the sums over equal rows.
        Returns a list: if `for_weights`, the gradients of the two matrices, then of each vector that the layer has.
        For a few rows, a matrix's is the pair (left, right) that stands for left.T @ right: a caller that goes step
        by step can then multiply many steps at once.
        """
        cdef ndarray records = self.take_records()
        output_grad = None if output_grad is None else with_contiguous_rows(output_grad)
        cdef ndarray starts = starts_of(self.batch_sizes)
        cdef StepLoop loop = self.loop_over(True, starts, records, h_grad, c_grad, output_grad)
        sums = self.run_steps(&loop, NULL, unit_groups_for(&loop, self.weight_hh))
        cdef bint sums_x_grad = x_grad is not None and length(x_grad, 0) < length(records, 0)
        cdef bint plans_weights = for_weights and length(records, 0) > MAX_FACTORED_ROWS
        cdef ndarray term_grads = self.from_input(records), x = self.x
        cdef Product products[4]
        cdef ptrdiff_t count = 0
        cdef list grads = []
        if plans_weights:
            grads = [empty(shape_of(self.weight_ih), records.dtype), self.plan_state_weight_grad(records, products)]
            count = self.loop.part_count
        elif for_weights:
            grads = self.weight_factors(records, term_grads)
        if x_grad is not None and not sums_x_grad:
            products[count] = self.plan_x_grad(term_grads, x_grad, accumulate)
            count += 1
        if self.repeats is not None and (plans_weights or sums_x_grad):
            multiply_together(self.loop.kernels, products, count)  # Merging overwrites what these read.
            term_grads, x, count = self.repeats.merge(term_grads), self.repeats.distinct, 0
        if plans_weights:
            products[count] = product_of(term_grads.T, x, grads[0])
            count += 1
        if sums_x_grad:
            products[count] = self.plan_x_grad(term_grads, x_grad, accumulate)
            count += 1
        multiply_together(self.loop.kernels, products, count)
        return grads + self.vector_grads(sums) if for_weights else grads
