"""A whole stack of recurrent layers over a whole batch of sequences, as one node of the graph."""
cimport cython

from pydl._core.autograd cimport needs_grad, record_outputs
from pydl._core.ops.checks cimport require_floating, require_like, require_probability
from pydl._core.ops.random cimport next_seed
from pydl._core.ops.sequences cimport Schedule
from pydl._core.tensor cimport Tensor, shape_of, wrap

from math import prod

from pydl.errors import ShapeError

GATE_COUNTS = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@cython.final
@cython.internal
cdef class Stack:
    """One run through the layers, on arrays. A state is [h] or [h, c], each (layers * directions, batch, H)."""

    cdef object backend, dtype
    cdef Schedule schedule
    cdef object rows, order  # The schedule's, on the device.
    cdef Py_ssize_t hidden, directions
    cdef double dropout
    cdef list layers  # The backend's, one for each layer and direction.
    cdef list seeds  # Of the dropout below each layer but the first.

    cdef object pack(self, array):
        matrix = array.reshape(self.schedule.input_rows, array.shape[-1])
        return matrix if self.rows is None else self.backend.rows.gather(matrix, self.rows)

    cdef object unpack(self, matrix):
        return matrix if self.rows is None else self.backend.rows.scatter(self.rows, matrix, self.schedule.input_rows)

    cdef object sorted_state(self, state):
        """A copy that the step loops can update in place, longest sequence first. None stands for zeros."""
        memory = self.backend.memory
        if state is None:
            return memory.zeros((len(self.layers), self.schedule.batch, self.hidden), self.dtype)
        return memory.copy(state) if self.order is None else memory.contiguous(state[:, self.order])

    cdef object unsorted_state(self, state):
        if self.order is None:
            return state
        restored = self.backend.memory.empty(state.shape, self.dtype)
        restored[:, self.order] = state
        return restored

    cdef object half_of(self, matrix, Py_ssize_t index):
        """The columns of a layer's output that belong to direction `index`."""
        start = index % self.directions * self.hidden
        return None if matrix is None else matrix[:, start:start + self.hidden]

    cdef list forward(self, x, list state):
        x, state = self.pack(x), [self.sorted_state(part) for part in state]
        for first in range(0, len(self.layers), self.directions):
            if first > 0 and self.dropout > 0:
                self.seeds.append(next_seed())
                x = self.backend.pointwise.dropout(x, self.dropout, self.seeds[-1])
            output = self.backend.memory.empty((len(x), self.directions * self.hidden), self.dtype)
            for index in range(first, first + self.directions):
                c = state[1][index] if len(state) > 1 else None
                self.layers[index].forward(x, state[0][index], c, self.half_of(output, index))
            x = output
        return [self.unpack(x), *[self.unsorted_state(part) for part in state]]

    cdef tuple backward(self, list grads, tuple input_shape, bint for_input):
        """From the gradients of `forward`'s results to those of the input, the state and the weights."""
        grad = None if grads[0] is None else self.pack(grads[0])
        state, weight_grads = [self.sorted_state(part) for part in grads[1:]], []
        packed_rows = self.schedule.input_rows if self.rows is None else len(self.rows)
        for first in range(len(self.layers) - self.directions, -1, -self.directions):
            below, layer_grads = None, []
            if first > 0 or for_input:
                width = self.directions * self.hidden if first > 0 else input_shape[-1]
                below = self.backend.memory.empty((packed_rows, width), self.dtype)
            for index in range(first, first + self.directions):
                c = state[1][index] if len(state) > 1 else None
                half = self.half_of(grad, index)
                layer_grads += self.layers[index].backward(half, state[0][index], c, below, index > first)
            grad, weight_grads = below, layer_grads + weight_grads
            if first > 0 and self.dropout > 0:
                grad = self.backend.pointwise.dropout(grad, self.dropout, self.seeds[first // self.directions - 1])
        input_grad = self.unpack(grad).reshape(input_shape) if for_input else None
        return (input_grad, *[self.unsorted_state(part) for part in state], *weight_grads)


cdef int check_weights(str op, Tensor x, list weights, Py_ssize_t gates, Py_ssize_t hidden, int directions) except -1:
    for index, layer in enumerate(weights):
        features = shape_of(x)[-1] if index < directions else directions * hidden
        shapes = (gates * hidden, features), (gates * hidden, hidden), (gates * hidden,), (gates * hidden,)
        for name, weight, shape in zip(WEIGHT_NAMES[:4 if len(layer) > 2 else 2], layer, shapes):
            require_like(op, name, weight, "input", x, shape)
    return 0


def recurrent(
    str op, str cell, input, Schedule schedule not None, list state, list weights, Py_ssize_t hidden,
    bint bidirectional, dropout,
):
    """Returns the output, shaped like `input` but for its last dimension, then each part of the final state.

    `state` is [h] or, for an LSTM, [h, c]; a part may be None for zeros. `weights` holds, for each layer and within
    it each direction, (weight_ih, weight_hh) or those and (bias_ih, bias_hh). Dropout acts between layers.
    """
    cdef Tensor weight, x = require_floating(op, "input", input)
    cdef int directions = 2 if bidirectional else 1
    shape, state_shape = shape_of(x), (len(weights), schedule.batch, hidden)
    if len(shape) < 2 or prod(shape[:-1]) != schedule.input_rows:
        raise ShapeError(f"{op}: `input` has shape {shape}, but its sequences have {schedule.input_rows} steps in all.")
    check_weights(op, x, weights, GATE_COUNTS[cell], hidden, directions)
    for name, part in zip(("h_0", "c_0"), state):
        if part is not None and shape_of(require_like(op, name, part, "input", x, None)) != state_shape:
            raise ShapeError(
                f"{op}: `{name}` has shape {shape_of(part)}, but `input` of shape {shape} needs {state_shape}: "
                "(layers * directions, batch, hidden_size). If the batch size has changed, start from hx=None."
            )

    cdef Stack stack = Stack.__new__(Stack)
    from_host = x.backend.memory.from_host
    stack.backend, stack.dtype, stack.schedule, stack.seeds = x.backend, x.dtype.numpy, schedule, []
    stack.rows = None if schedule.rows is None else from_host(schedule.rows)
    stack.order = None if schedule.order is None else from_host(schedule.order)
    stack.hidden, stack.directions, stack.dropout = hidden, directions, require_probability(op, "dropout", dropout)
    stack.layers = [
        x.backend.rnn.Layer(cell, schedule.batch_sizes, index % directions == 1, *[weight.array for weight in layer])
        for index, layer in enumerate(weights)
    ]
    results = stack.forward(x.array, [None if part is None else (<Tensor>part).array for part in state])
    results[0] = results[0].reshape((*shape[:-1], directions * hidden))

    outputs, for_input = [wrap(result, x.backend) for result in results], needs_grad(x)
    matrices = [weight for layer in weights for weight in layer[:2]]
    inputs = (x, *state, *[weight for layer in weights for weight in layer])
    record_outputs(cell, inputs, outputs, lambda grads: stack.backward(grads, shape, for_input), (x, *matrices))
    return outputs
