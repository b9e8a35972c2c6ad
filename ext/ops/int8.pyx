"""The ops of quantised layers. They run on the CPU, in float32, and have no gradients."""
from numpy cimport ndarray

from pydl._core.autograd.record cimport needs_grad
from pydl._core.cpu._int8.matrix cimport MOST_EXACT, PANEL_ROWS, QUAD, new_int8_matrix
from pydl._core.cpu.memory cimport contiguous, copy, data, empty, indices, length, stride, with_contiguous_rows
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport private_ids, require_tensor
from pydl._core.ops._shared.sequences cimport Schedule
from pydl._core.tensor.tensor cimport shape_of, wrap

from math import prod

import numpy

from pydl._core.cpu._int8.recurrent import run
from pydl._core.dispatch.op import layer_op
from pydl._core.ops.rnn import WEIGHT_NAMES, weight_shapes
from pydl._core.tensor.device import CPU
from pydl._core.tensor.dtypes import float32, int64, uint8
from pydl.errors import DeviceError, DTypeError, IndexRangeError, ShapeError, UnsupportedError

PANEL_SHAPE, MOST_EXACT_COLUMNS = (PANEL_ROWS, QUAD), MOST_EXACT

cdef Backend HOST = CPU
cdef object FLOAT = numpy.dtype("float32")


class Int8Operand:
    """What has a tensor for each array of ext/native/int8.h's `Int8Weights`, and the flag `training`."""


cdef bint is_int8(object weight) except -1:
    return isinstance(weight, Int8Operand)


cdef Tensor on_host(str op, str name, object value):
    cdef Tensor tensor = require_tensor(op, name, value)
    if tensor.backend is not HOST:
        raise DeviceError(f"{op}: `{name}` is on {tensor.device}, but a quantised layer runs only on the CPU.")
    return tensor


cdef Tensor checked(str op, str name, object value, tuple shape=None, object dtype=float32):
    cdef Tensor tensor = on_host(op, name, value)
    if tensor.dtype is not dtype:
        raise DTypeError(f"{op}: `{name}` is {tensor.dtype}, but a quantised layer needs {dtype}.")
    if shape is not None and shape_of(tensor) != shape:
        raise ShapeError(f"{op}: `{name}` has shape {shape_of(tensor)}, but it must be {shape}.")
    if needs_grad(tensor):
        raise UnsupportedError(
            f"{op}: `{name}` needs a gradient, which a quantised layer cannot give. Call it under pydl.no_grad(), "
            "or use the float32 model."
        )
    return tensor


cdef Matrix matrix_of(str op, object weight, bint for_lookup=False):
    if not is_int8(weight):
        raise DTypeError(f"{op}: a quantised layer cannot be given another weight. Quantise the model again.")
    if weight.training:
        raise UnsupportedError(
            f"{op}: a quantised model cannot be trained. Train the float32 one and quantise it again, or call eval()."
        )
    cdef Tensor scales = checked(op, "scales", weight.scales), centres = checked(op, "centres", weight.centres)
    cdef Tensor codes = checked(op, "codes", weight.codes, None, uint8)
    cdef Tensor column_scales = checked(op, "column_scales", weight.column_scales, shape_of(centres))
    cdef ndarray array = codes.array
    if len(shape_of(scales)) != 1 or len(shape_of(centres)) != 1 or len(shape_of(codes)) != 4:
        raise ShapeError(f"{op}: `scales` and `centres` must be vectors, and `codes` must have four dimensions.")
    cdef ptrdiff_t rows = length(scales.array, 0), columns = length(centres.array, 0)
    cdef ptrdiff_t panel = 1 if for_lookup and length(array, 2) == 1 else PANEL_ROWS
    needed = (rows + panel - 1) // panel, (columns + QUAD - 1) // QUAD, panel, <int>QUAD
    if shape_of(codes) != needed:
        raise ShapeError(f"{op}: `codes` has shape {shape_of(codes)}, but it must be {needed}.")
    cdef ndarray places = copy(checked(op, "exact_columns", weight.exact_columns, None, int64).array)
    if places.ndim != 1 or length(places, 0) > MOST_EXACT:
        raise ShapeError(f"{op}: `exact_columns` must be a vector of at most {MOST_EXACT_COLUMNS} columns.")
    cdef ptrdiff_t index
    for index in range(length(places, 0)):
        if not 0 <= indices(places)[index] < columns:
            raise IndexRangeError(f"{op}: `exact_columns` has {places[index]}, but there are {columns} columns.")
    cdef Tensor exact = checked(op, "exact", weight.exact, (length(places, 0), rows))
    return new_int8_matrix((
        contiguous(array), contiguous(scales.array), contiguous(column_scales.array), contiguous(centres.array), places,
        contiguous(exact.array),
    ))


cdef Tensor checked_input(str op, object input, Matrix matrix, object bias):
    cdef Tensor x = checked(op, "input", input)
    if not shape_of(x) or shape_of(x)[-1] != matrix.weights.columns:
        raise ShapeError(f"{op}: `input` has shape {shape_of(x)}, but it must be (..., {matrix.weights.columns}).")
    if bias is not None:
        checked(op, "bias", bias, (matrix.weights.rows,))
    return x


@layer_op()
def int8_linear(str op, input, weight, bias, Py_ssize_t first=0, stop=None):
    """x W^T + b, for the rows [first, stop) of W and b."""
    cdef Matrix matrix = matrix_of(op, weight)
    cdef Tensor x = checked_input(op, input, matrix, bias)
    cdef ptrdiff_t end = matrix.weights.rows if stop is None else stop
    if not 0 <= first <= end <= matrix.weights.rows:
        raise ShapeError(f"{op}: the weight has {matrix.weights.rows} rows, so none from {first} to {end}.")
    cdef tuple shape = shape_of(x)
    cdef ndarray rows = x.array if len(shape) == 2 else x.array.reshape(prod(shape[:-1]), shape[-1])
    cdef ndarray result = empty(shape[:-1] + (end - first,), FLOAT)
    cdef ndarray added = None if bias is None else contiguous((<Tensor>bias).array)
    rows = with_contiguous_rows(rows)
    matrix.multiply(
        length(rows, 0), <float*>data(rows), stride(rows, 0), first, end, <float*>data(added), <float*>data(result),
        end - first,
    )
    return wrap(result, HOST)


@layer_op()
def int8_rows(str op, input, weight):
    """W[input], in float32."""
    cdef Matrix matrix = matrix_of(op, weight, True)
    ids = private_ids(op, "input", on_host(op, "input", input))
    stray = HOST.rows.first_outside(ids, matrix.weights.rows)
    if stray is not None:
        raise IndexRangeError(f"{op}: the id {stray} is out of range for a table of {matrix.weights.rows} rows.")
    return wrap(matrix.expanded(ids).reshape((*shape_of(input), matrix.weights.columns)), HOST)


cdef tuple checked_layer(str op, str cell, list weights, Py_ssize_t features, Py_ssize_t hidden):
    cdef tuple shapes = weight_shapes(cell, features, hidden)
    cdef list arrays = [None] * len(shapes)
    cdef Matrix matrix
    cdef Py_ssize_t index
    for index in range(max(2, len(weights))):
        if index < 2:
            matrix = arrays[index] = matrix_of(op, weights[index])
            if (matrix.weights.rows, matrix.weights.columns) != shapes[index]:
                raise ShapeError(f"{op}: for this input, `{WEIGHT_NAMES[index]}` must have shape {shapes[index]}.")
        elif weights[index] is not None:
            arrays[index] = contiguous(checked(op, WEIGHT_NAMES[index], weights[index], shapes[index]).array)
    if arrays[4] is not None and cell != "lstm":
        raise UnsupportedError(f"{op}: only an LSTM can have `weight_ch`.")
    return arrays[0], arrays[1], arrays[2:]


@layer_op()
def int8_recurrent(
    str op, str cell, input, Schedule schedule not None, list state not None, list weights not None, Py_ssize_t hidden,
    bint bidirectional,
):
    """As `recurrent`, without dropout."""
    cdef Tensor given = checked(op, "input", input)
    cdef tuple shape = shape_of(given), state_shape = (len(weights), schedule.batch, hidden)
    cdef Py_ssize_t index, directions = 2 if bidirectional else 1
    if len(shape) < 2 or prod(shape[:-1]) != schedule.input_rows:
        raise ShapeError(f"{op}: `input` has shape {shape}, but its sequences have {schedule.input_rows} steps in all.")
    memory, order, parts = HOST.memory, schedule.order, []
    for name, part in zip(("h_0", "c_0"), state):
        if part is None:
            parts.append(memory.zeros(state_shape, FLOAT))
        else:
            array = checked(op, name, part, state_shape).array
            parts.append(memory.copy(array if order is None else array[:, order]))
    x = given.array.reshape(schedule.input_rows, shape[-1])
    x = x if schedule.rows is None else HOST.rows.gather(x, schedule.rows)
    for index in range(len(weights)):
        is_reverse = index % directions == 1
        if not is_reverse:
            output = empty((len(x), directions * hidden), FLOAT)
        half = output if directions == 1 else output[:, hidden:] if is_reverse else output[:, :hidden]
        weight_ih, weight_hh, vectors = checked_layer(op, cell, weights[index], length(x, 1), hidden)
        h, c = parts[0][index], parts[1][index] if cell == "lstm" else None
        run(cell, schedule.batch_sizes, is_reverse, weight_ih, weight_hh, vectors, x, h, c, half)
        if index % directions == directions - 1:
            x = output
    if order is not None:
        parts = [memory.contiguous(part[:, order.argsort()]) for part in parts]
    x = x if schedule.rows is None else HOST.rows.scatter(schedule.rows, x, schedule.input_rows)
    return [wrap(each, HOST) for each in (x.reshape(shape[:-1] + (directions * hidden,)), *parts)]
