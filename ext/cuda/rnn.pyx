"""One direction of one recurrent layer: one GEMM for the whole input, and then one launch for all the steps.

What does not fit that kernel takes a GEMM and a launch for each step.
"""
import itertools

import numpy

from pydl._core.cuda import driver
from pydl._core.cuda._runtime import persistent, teams
from pydl._core.cuda._runtime.launcher import load, per_row
from pydl._core.cuda.gemm import column_sums, matmul, multiply_into
from pydl._core.cuda.memory import contiguous, copy, empty, from_host, zeros
from pydl._core.cuda.pointwise import binary, update
from pydl._core.cuda.reductions import sum_columns_into

STEPS, PERSISTENT = load("rnn"), load("persistent_rnn")
FEWEST_STEPS = 2  # For the persistent kernels, which start by copying the weights.

# As in cells.cuh.
CELLS = {"lstm": 0, "gru": 1, "tanh": 2, "relu": 3}
H_MASKED, H_BEFORE, MEMORY, C_AFTER, SQUASHED, NORMAL_C = range(6)
SCALE_COUNT = 5


cdef object weighted_sums(grads, values):
    return column_sums(binary("multiply", grads, values))


class Layer:
    def __init__(self, cell, batch_sizes, reverse, weight_ih, weight_hh, vectors, factors, keeps, may_repeat):
        self.cell, self.batch_sizes, self.reverse, self.keeps = cell, batch_sizes, reverse, keeps
        self.weight_ih, self.weight_hh, self.factors = weight_ih, contiguous(weight_hh), factors
        self.hidden, self.starts = weight_hh.shape[1], None
        # Backward reads the peepholes and the gains, and the op does not guard them against writes.
        self.vectors = [
            copy(vector) if keeps and vector is not None and 2 <= index <= 5 else contiguous(vector)
            for index, vector in enumerate(vectors)
        ]

    def _steps(self, descends):
        """Each step's first row, and its number of rows."""
        sizes = self.batch_sizes.tolist()
        return list(zip(itertools.accumulate(sizes, initial=0), sizes))[::-1 if descends else 1]

    def _persistent_launch(self, weight, descends):
        """The grid and the first arguments of a kernel that multiplies by `weight`. None if that does not fit."""
        sizes = self.batch_sizes
        if len(sizes) < FEWEST_STEPS or not self.hidden:
            return None
        batch = int(sizes[0])
        plan = persistent.plan(driver.limits(), batch, *weight.shape, weight.itemsize)
        if plan is None:
            return None
        if self.starts is None and sizes[-1] != batch:
            self.starts = from_host(numpy.concatenate([[0], sizes.cumsum()]))
        grid, team_size = plan
        return grid, self.starts, teams.counters(team_size), len(sizes), batch, team_size, descends, weight

    def _cell(self):
        return CELLS[self.cell], self.hidden, len(self.weight_hh), self.factors, *self.vectors, *self.kept

    def _room_to_keep(self, rows, dtype):
        """The gates, fields, normals and scales of cells.cuh."""
        width, is_normalised = len(self.weight_hh), self.vectors[3] is not None
        planes = {"lstm": NORMAL_C if is_normalised else SQUASHED, "gru": MEMORY}.get(self.cell, H_MASKED) + 1
        shapes = (rows, width), (planes, rows, self.hidden), (2, rows, width), (rows, SCALE_COUNT)
        count = 0 if not self.keeps else 4 if is_normalised else 2
        return [empty(shape, dtype) for shape in shapes[:count]] + [None] * (4 - count)

    def forward(self, x, h, c, output, twin=None):
        from_input, weight = matmul(x, self.weight_ih.T), self.weight_hh.T
        from_state = empty(from_input.shape, x.dtype)
        self.x, self.kept = x if self.keeps else None, self._room_to_keep(len(x), x.dtype)
        arrays = *self._cell(), from_input, from_state, output, h, c
        if launch := self._persistent_launch(weight, self.reverse):
            return PERSISTENT.forward(*launch, *arrays)
        masked = h if self.factors is None else binary("multiply", h, self.factors)
        step = STEPS.step_forward.bound(*arrays, masked)
        for first, count in self._steps(self.reverse):
            multiply_into(from_state[first:first + count], masked[:count], weight, False)
            step(per_row(count, self.hidden), first, count)

    def distinct_ids(self, ids):
        """Equal rows are not looked for: counting them would wait for the GPU."""
        return None

    def backward(self, output_grad, h_grad, c_grad, x_grad, accumulate, for_weights):
        gates, fields, normals, _ = self.kept
        shape, dtype = gates.shape, gates.dtype
        input_term = empty(shape, dtype)
        state_term = empty(shape, dtype) if self.cell == "gru" else input_term
        input_grad, state_grad, shown_grad = input_term, state_term, None
        if normals is not None:
            input_grad, state_grad = empty(shape, dtype), empty(shape, dtype)
            shown_grad = empty(fields.shape[1:], dtype) if self.cell == "lstm" else None
        arrays = *self._cell(), input_term, state_term, input_grad, state_grad, shown_grad, output_grad, h_grad, c_grad
        if launch := self._persistent_launch(self.weight_hh, not self.reverse):
            PERSISTENT.backward(*launch, *arrays, empty(fields.shape[1:], dtype))
        else:
            self._step_backward(arrays, state_grad, h_grad)
        if x_grad is not None:
            multiply_into(x_grad, input_grad, self.weight_ih, accumulate)
        if not for_weights:
            return []
        matrices = [matmul(input_grad.T, self.x), matmul(state_grad.T, fields[H_MASKED])]
        biases = self._bias_grads(input_term, state_term)
        return matrices + biases + self._other_grads(input_term, state_term, shown_grad)

    def _step_backward(self, arrays, state_grad, h_grad):
        masked_grad = zeros(h_grad.shape, h_grad.dtype)
        step = STEPS.step_backward.bound(*arrays, masked_grad)
        for first, count in self._steps(not self.reverse):
            step(per_row(count, self.hidden), first, count)
            multiply_into(masked_grad[:count], state_grad[first:first + count], self.weight_hh, False)
        update("add", h_grad, masked_grad if self.factors is None else binary("multiply", masked_grad, self.factors))

    def _bias_grads(self, input_term, state_term):
        terms = [term for term, bias in zip((input_term, state_term), self.vectors) if bias is not None]
        if len(terms) < 2 or input_term is not state_term:
            return [column_sums(term) for term in terms]
        grads = [empty(term.shape[1:], term.dtype) for term in terms]
        sum_columns_into(grads[0], input_term, grads[1])
        return grads

    def _other_grads(self, input_term, state_term, shown_grad):
        _, fields, normals, _ = self.kept
        peepholes, gain_ih, _, gain_c, bias_c = [vector is not None for vector in self.vectors[2:]]
        grads = []
        if peepholes:
            sums, by_gate = empty((3, self.hidden), fields.dtype), input_term.reshape(len(input_term), 4, self.hidden)
            for row, (gate, field) in enumerate([(0, MEMORY), (1, MEMORY), (3, C_AFTER)]):
                sum_columns_into(sums[row], binary("multiply", by_gate[:, gate], fields[field]))
            grads.append(sums.reshape(-1))
        if gain_ih:
            grads += [weighted_sums(input_term, normals[0]), weighted_sums(state_term, normals[1])]
        if gain_c:
            grads.append(weighted_sums(shown_grad, fields[NORMAL_C]))
        return grads + [column_sums(shown_grad)] if bias_c else grads
