"""One direction of one recurrent layer: one GEMM for the whole input, then a GEMM and one kernel for each step."""
import itertools

from pydl._core.cuda._runtime.launcher import load, per_row
from pydl._core.cuda.gemm import column_sums, matmul, multiply_into
from pydl._core.cuda.memory import contiguous, copy, empty, zeros
from pydl._core.cuda.pointwise import binary, update

KERNELS = load("rnn")

# As in rnn.cu.
CELLS = {"lstm": 0, "gru": 1, "tanh": 2, "relu": 3}
H_MASKED, H_BEFORE, MEMORY, C_AFTER, SQUASHED, NORMAL_C = range(6)
SCALE_COUNT = 5


cdef object weighted_sums(grads, values):
    return column_sums(binary("multiply", grads, values))


class Layer:
    def __init__(self, cell, batch_sizes, reverse, weight_ih, weight_hh, vectors, factors, keeps, may_repeat):
        sizes = batch_sizes.tolist()
        # Each step's first row, and its number of rows.
        self.steps = list(zip(itertools.accumulate(sizes, initial=0), sizes))[::-1 if reverse else 1]
        self.cell, self.factors, self.keeps, self.hidden = cell, contiguous(factors), keeps, weight_hh.shape[1]
        self.weight_ih, self.weight_hh = weight_ih, contiguous(weight_hh)
        # Backward reads the peepholes and the gains, and the op does not guard them against writes.
        self.vectors = [
            copy(vector) if keeps and vector is not None and 2 <= index <= 5 else contiguous(vector)
            for index, vector in enumerate(vectors)
        ]

    def forward(self, x, h, c, output, twin=None):
        rows, hidden = len(x), self.hidden
        from_input = matmul(x, self.weight_ih.T)
        from_state, gates = empty(from_input.shape, x.dtype), empty(from_input.shape, x.dtype)
        fields = empty(({"lstm": NORMAL_C, "gru": MEMORY}.get(self.cell, H_MASKED) + 1, rows, hidden), x.dtype)
        scales = None if self.vectors[3] is None else empty((rows, SCALE_COUNT), x.dtype)
        masked = h if self.factors is None else binary("multiply", h, self.factors)
        step = KERNELS.step_forward.bound(
            CELLS[self.cell], from_input, from_state, gates, fields, scales, h, c, masked, self.factors, output,
            *self.vectors,
        )
        transposed = self.weight_hh.T
        for first, count in self.steps:
            multiply_into(from_state[first:first + count], masked[:count], transposed, False)
            step(per_row(count, hidden), first, count)
        if self.keeps:
            self.x, self.kept = x, (from_input, from_state, gates, fields, scales)

    def distinct_ids(self, ids):
        """Equal rows are not looked for: counting them would wait for the GPU."""
        return None

    def backward(self, output_grad, h_grad, c_grad, x_grad, accumulate, for_weights):
        gates, fields, scales = self.kept[2:]
        # Of each product's term in the gates, and of the product itself. Only normalisation tells those apart.
        input_term = empty(gates.shape, gates.dtype)
        state_term = empty(gates.shape, gates.dtype) if self.cell == "gru" else input_term
        input_grad, state_grad, shown_grad = input_term, state_term, None
        if scales is not None:
            input_grad, state_grad = empty(gates.shape, gates.dtype), empty(gates.shape, gates.dtype)
            shown_grad = empty(fields.shape[1:], gates.dtype) if self.cell == "lstm" else None
        masked_grad = zeros(h_grad.shape, gates.dtype)
        step = KERNELS.step_backward.bound(
            CELLS[self.cell], input_term, state_term, input_grad, state_grad, shown_grad, *self.kept, h_grad, c_grad,
            masked_grad, self.factors, output_grad, *self.vectors[2:6],
        )
        for first, count in self.steps[::-1]:
            step(per_row(count, self.hidden), first, count)
            multiply_into(masked_grad[:count], state_grad[first:first + count], self.weight_hh, False)
        update("add", h_grad, masked_grad if self.factors is None else binary("multiply", masked_grad, self.factors))
        if x_grad is not None:
            multiply_into(x_grad, input_grad, self.weight_ih, accumulate)
        if not for_weights:
            return []
        matrices = [matmul(input_grad.T, self.x), matmul(state_grad.T, fields[H_MASKED])]
        return matrices + self.vector_grads(input_term, state_term, shown_grad)

    def vector_grads(self, input_term, state_term, shown_grad):
        from_input, from_state, _, fields, _ = self.kept
        bias_ih, bias_hh, peepholes, gain_ih, _, gain_c, bias_c = [vector is not None for vector in self.vectors]
        grads = [column_sums(term) for term, is_used in ((input_term, bias_ih), (state_term, bias_hh)) if is_used]
        if peepholes:
            sums, by_gate = empty((3, self.hidden), fields.dtype), input_term.reshape(len(input_term), 4, self.hidden)
            for row, (gate, field) in enumerate([(0, MEMORY), (1, MEMORY), (3, C_AFTER)]):
                sums[row] = weighted_sums(by_gate[:, gate], fields[field])
            grads.append(sums.reshape(-1))
        if gain_ih:
            grads += [weighted_sums(input_term, from_input), weighted_sums(state_term, from_state)]
        if gain_c:
            grads.append(weighted_sums(shown_grad, fields[NORMAL_C]))
        return grads + [column_sums(shown_grad)] if bias_c else grads
