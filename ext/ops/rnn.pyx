"""A whole stack of recurrent layers over a whole batch of sequences, as one node of the graph; or a single step."""
cimport cython

from pydl._core.autograd.lazy cimport partial_gradient, row_product
from pydl._core.autograd.record cimport needs_grad, record_outputs
from pydl._core.autograd.rule cimport FRESH, Context, Rule, with_autocast
from pydl._core.dispatch.checks cimport require_floating, require_like, require_probability
from pydl._core.ops._shared.sequences cimport Schedule
from pydl._core.ops.random cimport next_seed
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from math import prod

import numpy

from pydl._composites import recurrent as composites
from pydl._core.autograd.composite import through
from pydl._core.dispatch.op import layer_op
from pydl.errors import ArgumentError, ShapeError

GATE_COUNTS = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_ch", "gain_ih", "gain_hh", "gain_c", "bias_c")

cdef tuple NO_VECTORS = (None,) * (len(WEIGHT_NAMES) - 2)


cdef list for_engine(list weight_grads, Py_ssize_t count, Context context):
    """`weight_grads` is empty if none of the `count` weights needs one."""
    grads = [row_product(grad[0], grad[1], context) if type(grad) is tuple else grad for grad in weight_grads]
    return grads or [None] * count


cdef list regrouped(list arrays, tuple parameters):
    """`parameters`, a list for each layer, with None wherever `checked_weights` found no array."""
    given = iter(parameters)
    return [[None if array is None else next(given) for array in (*layer[:2], *layer[2])] for layer in arrays]


@cython.final
@cython.no_gc
cdef class Stack(Rule):
    """One run through the layers, on arrays. A state is [h] or [h, c], each (layers * directions, batch, H)."""

    cdef object backend, memory, dtype, input_shape
    cdef Schedule schedule
    cdef object rows, order  # The schedule's, on the device.
    cdef Py_ssize_t count, hidden, directions  # `count` is the number of layers times `directions`.
    cdef bint for_input, for_weights  # Which gradients are needed.
    cdef double dropout
    cdef list layers  # The backend's, one for each layer and direction.
    cdef list seeds  # Of the dropout below each layer but the first.
    cdef object cell, arrays, factors
    cdef Py_ssize_t weight_count

    cdef object pack(self, array):
        matrix = self.memory.reshape(array, (self.schedule.input_rows, array.shape[-1]))
        return matrix if self.rows is None else self.backend.rows.gather(matrix, self.rows)

    cdef object unpack(self, matrix):
        return matrix if self.rows is None else self.backend.rows.scatter(self.rows, matrix, self.schedule.input_rows)

    cdef object sorted_state(self, state):
        """A copy that the step loops can update in place, longest sequence first. None stands for zeros."""
        if state is None:
            return self.memory.zeros((self.count, self.schedule.batch, self.hidden), self.dtype)
        return self.memory.copy(state) if self.order is None else self.memory.contiguous(state[:, self.order])

    cdef list sorted_states(self, parts):
        if len(parts) == 2 and parts[0] is None and parts[1] is None:
            return self.memory.zero_pair((self.count, self.schedule.batch, self.hidden), self.dtype)
        return [self.sorted_state(part) for part in parts]

    cdef object unsorted_state(self, state):
        if self.order is None:
            return state
        restored = self.memory.empty(state.shape, self.dtype)
        restored[:, self.order] = state
        return restored

    cdef object half_of(self, matrix, Py_ssize_t index):
        """The columns of a layer's output that belong to direction `index`."""
        if matrix is None or self.directions == 1:
            return matrix
        return matrix[:, :self.hidden] if index % 2 == 0 else matrix[:, self.hidden:]

    cdef list forward(self, x, list state):
        x, state = self.pack(x), self.sorted_states(state)
        for first in range(0, self.count, self.directions):
            if first > 0 and self.dropout > 0:
                self.seeds.append(next_seed())
                x = self.backend.pointwise.dropout(x, self.dropout, self.seeds[-1])
            output = self.memory.empty((len(x), self.directions * self.hidden), self.dtype)
            for index in range(first, first + self.directions):
                c = state[1][index] if len(state) > 1 else None
                twin = self.layers[first] if index > first else None
                self.layers[index].forward(x, state[0][index], c, self.half_of(output, index), twin)
            x = output
        return [self.unpack(x), *[self.unsorted_state(part) for part in state]]

    cdef object backward(self, grads, Context context):
        """From the gradients of `forward`'s results to those of the input, the state and the weights.

        If an embedding made the input, it has told the id of each row, and may be sent one sum for each id.
        """
        input_shape, ids = self.input_shape, None if type(context.wanted_part) is slice else context.wanted_part
        if ids is not None:
            ids = self.layers[0].distinct_ids(ids if self.rows is None else ids[self.rows])
        grad = None if grads[0] is None else self.pack(grads[0])
        state, weight_grads = self.sorted_states(grads[1:]), []
        packed_rows = self.schedule.input_rows if self.rows is None else len(self.rows)
        for first in range(self.count - self.directions, -1, -self.directions):
            below, layer_grads = None, []
            if first > 0 or self.for_input:
                width = self.directions * self.hidden if first > 0 else input_shape[-1]
                below = self.memory.empty((packed_rows if first > 0 or ids is None else len(ids), width), self.dtype)
            for index in range(first, first + self.directions):
                c = state[1][index] if len(state) > 1 else None
                layer, half = self.layers[index], self.half_of(grad, index)
                layer_grads += layer.backward(half, state[0][index], c, below, index > first, self.for_weights)
            grad, weight_grads = below, layer_grads + weight_grads
            if first > 0 and self.dropout > 0:
                grad = self.backend.pointwise.dropout(grad, self.dropout, self.seeds[first // self.directions - 1])
        if ids is not None:
            input_grad = partial_gradient(grad, ids)
        else:
            input_grad = self.unpack(grad).reshape(input_shape) if self.for_input else None
        weight_grads = for_engine(weight_grads, self.weight_count, context)
        return (input_grad, *[self.unsorted_state(part) for part in state], *weight_grads)

    cdef object differentiate(self, grads, saved):
        return through(self.composite, grads, saved)

    def composite(self, x, *rest):
        backend, parts = self.backend, len(rest) - self.weight_count
        ones = backend.xp.ones((self.schedule.batch_sizes.sum(), self.directions * self.hidden), self.dtype)
        between = [wrap(backend.pointwise.dropout(ones, self.dropout, seed), backend) for seed in self.seeds]
        on_state = [None if each is None else wrap(each, backend) for each in self.factors]
        layers = regrouped(self.arrays, rest[parts:])
        return composites.stack(self.cell, self.schedule, x, rest[:parts], layers, self.directions, between, on_state)


cpdef tuple weight_shapes(str cell, Py_ssize_t features, Py_ssize_t hidden):
    """One for each of WEIGHT_NAMES."""
    gates = GATE_COUNTS[cell] * hidden
    vector, peepholes = (gates,), (3 * <object>hidden,)
    return (gates, features), (gates, hidden), vector, vector, peepholes, vector, vector, (hidden,), (hidden,)


cdef tuple checked_weights(
    str op, str cell, Tensor x, list weights, Py_ssize_t features, Py_ssize_t hidden, list found
):
    """The arrays that a backend's Layer takes: two matrices and its `vectors`. Appends the tensors to `found`."""
    cdef tuple shapes = weight_shapes(cell, features, hidden)
    cdef list arrays = [None, None, *NO_VECTORS]
    cdef Py_ssize_t index
    for index in range(max(2, len(weights))):
        if index < 2 or weights[index] is not None:
            arrays[index] = require_like(op, WEIGHT_NAMES[index], weights[index], "input", x, shapes[index]).array
            found.append(weights[index])
    if len(weights) > 4:
        peephole, gain_ih, gain_hh, gain_c, bias_c = [array is not None for array in arrays[4:]]
        if gain_hh != gain_ih or gain_c != (gain_ih and cell == "lstm") or bias_c > gain_c:
            raise ArgumentError(f"{op}: a layer must have all the gains of `layer_norm`, or none of its parameters.")
        if peephole and cell != "lstm":
            raise ArgumentError(f"{op}: only an LSTM can have `weight_ch`.")
    return arrays[0], arrays[1], tuple(arrays[2:])


cdef bint any_needs_grad(list tensors) except -1:
    for tensor in tensors:
        if needs_grad(tensor):
            return True
    return False


cdef object state_factors(Stack stack, double probability):
    """Dropout's factors for each layer, direction and sequence. A sequence keeps them through all its steps."""
    if probability == 0:
        return [None] * stack.count
    ones = stack.backend.xp.ones((stack.count, stack.schedule.batch, stack.hidden), stack.dtype)
    return stack.sorted_state(stack.backend.pointwise.dropout(ones, probability, next_seed()))


@layer_op()
def recurrent(
    str op, str cell, input, Schedule schedule not None, list state not None, list weights not None, Py_ssize_t hidden,
    bint bidirectional, dropout, recurrent_dropout,
):
    """Returns the output, shaped like `input` but for its last dimension, then each part of the final state.

    `state` is [h] or, for an LSTM, [h, c]; a part may be None for zeros. `weights` holds, for each layer and within
    it each direction, the first few of WEIGHT_NAMES, with None for a vector that it lacks. `dropout` acts between
    layers, and `recurrent_dropout` on the state that enters the recurrent product.
    """
    cdef Tensor x = require_floating(op, "input", input)
    cdef int directions = 2 if bidirectional else 1
    cdef tuple shape = shape_of(x), state_shape = (len(weights), schedule.batch, hidden)
    if len(shape) < 2 or prod(shape[:-1]) != schedule.input_rows:
        raise ShapeError(f"{op}: `input` has shape {shape}, but its sequences have {schedule.input_rows} steps in all.")
    cdef list parameters = []
    widths = [shape[-1]] * directions + [directions * hidden] * (len(weights) - directions)
    arrays = [checked_weights(op, cell, x, layer, width, hidden, parameters) for layer, width in zip(weights, widths)]
    for name, part in zip(("h_0", "c_0"), state):
        if part is not None and shape_of(require_like(op, name, part, "input", x, None)) != state_shape:
            raise ShapeError(
                f"{op}: `{name}` has shape {shape_of(part)}, but `input` of shape {shape} needs {state_shape}: "
                "(layers * directions, batch, hidden_size). If the batch size has changed, start from hx=None."
            )

    cdef Stack stack = Stack.__new__(Stack)
    stack.backend, stack.memory, stack.dtype = x.backend, x.backend.memory, x.dtype.numpy
    stack.schedule, stack.seeds, stack.input_shape, stack.returns = schedule, [], shape, FRESH
    stack.rows = None if schedule.rows is None else stack.memory.from_host(schedule.rows)
    stack.order = None if schedule.order is None else stack.memory.from_host(schedule.order)
    stack.count, stack.hidden, stack.directions = len(weights), hidden, directions
    stack.dropout = require_probability(op, "dropout", dropout)
    stack.for_input, stack.for_weights = needs_grad(x), any_needs_grad(parameters)
    keeps = stack.for_input or stack.for_weights or any_needs_grad(state)
    factors = state_factors(stack, require_probability(op, "recurrent_dropout", recurrent_dropout))
    stack.cell, stack.arrays, stack.factors, stack.weight_count = cell, arrays, factors, len(parameters)
    stack.layers = [
        x.backend.rnn.Layer(
            cell, schedule.batch_sizes, index % directions == 1, *layer, factors[index], keeps, index < directions
        )
        for index, layer in enumerate(arrays)
    ]
    results = stack.forward(x.array, [None if part is None else (<Tensor>part).array for part in state])
    results[0] = results[0].reshape(shape[:-1] + (directions * hidden,))

    outputs = [wrap(result, x.backend) for result in results]
    if keeps:
        matrices, stack.keeps_inputs = [weight for layer in weights for weight in layer[:2]], True
        record_outputs(cell, (x, *state, *parameters), outputs, with_autocast(stack), (x, *matrices))
    return outputs


cdef inline object own_copy(memory, array, tuple shape, dtype):
    return memory.zeros(shape, dtype) if array is None else memory.copy(array)


@cython.final
@cython.no_gc
cdef class StepRule(Rule):
    cdef object layer, memory, dtype, input_shape, state_shape  # `input_shape` is None if it needs no gradient.
    cdef object cell, arrays
    cdef Py_ssize_t weight_count
    cdef bint for_weights

    cdef object backward(self, grads, Context context):
        grads = [own_copy(self.memory, grad, self.state_shape, self.dtype) for grad in grads]
        input_grad = None if self.input_shape is None else self.memory.empty(self.input_shape, self.dtype)
        c_grad = grads[1] if len(grads) > 1 else None
        weight_grads = self.layer.backward(None, grads[0], c_grad, input_grad, False, self.for_weights)
        return (input_grad, *grads, *for_engine(weight_grads, self.weight_count, context))

    cdef object differentiate(self, grads, saved):
        return through(self.composite, grads, saved)

    def composite(self, x, *rest):
        parts = len(rest) - self.weight_count
        state = [x.new_zeros(self.state_shape) if part is None else part for part in rest[:parts]]
        return composites.step(self.cell, x, state, regrouped([self.arrays], rest[parts:])[0])


@layer_op()
def recurrent_step(
    str op, str cell, input, list state not None, list weights not None, Py_ssize_t features, Py_ssize_t hidden
):
    """The state after one step on `input` (batch, features). Each part of a state is (batch, hidden)."""
    cdef Tensor x = require_floating(op, "input", input)
    cdef tuple shape = shape_of(x)
    if len(shape) != 2 or shape[1] != features:
        raise ShapeError(f"{op}: `input` has shape {shape}, but it must be (batch, {features}) or ({features},).")
    cdef tuple state_shape = (shape[0], hidden)
    cdef list parameters = [], results = []
    backend, dtype = x.backend, x.dtype.numpy
    memory = backend.memory
    weight_ih, weight_hh, vectors = arrays = checked_weights(op, cell, x, weights, features, hidden, parameters)
    for part in state:
        array = None if part is None else require_like(op, "hx", part, "input", x, state_shape).array
        results.append(own_copy(memory, array, state_shape, dtype))
    cdef bint for_input = needs_grad(x), for_weights = any_needs_grad(parameters), is_pair = len(state) > 1
    cdef bint keeps = for_input or for_weights or any_needs_grad(state)
    batch_sizes = numpy.array(shape[:1] if shape[0] else (), numpy.int64)
    layer = backend.rnn.Layer(cell, batch_sizes, False, weight_ih, weight_hh, vectors, None, keeps, False)
    layer.forward(x.array, results[0], results[1] if is_pair else None, results[0])
    outputs = [wrap(result, backend) for result in results]
    cdef StepRule rule = StepRule.__new__(StepRule)
    if keeps:
        rule.layer, rule.memory, rule.dtype, rule.for_weights, rule.returns = layer, memory, dtype, for_weights, FRESH
        rule.input_shape, rule.state_shape = shape if for_input else None, state_shape
        rule.cell, rule.arrays, rule.weight_count, rule.keeps_inputs = cell, arrays, len(parameters), True
        reads = (x, None, None, weights[0], weights[1]) if is_pair else (x, None, weights[0], weights[1])
        record_outputs(cell + "_cell", (x, *state, *parameters), outputs, with_autocast(rule), reads)
    return outputs
