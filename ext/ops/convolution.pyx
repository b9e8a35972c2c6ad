"""Convolutions. The transposed one is the other's gradient, so three kernels serve both."""
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport require_floating, require_like
from pydl._core.ops._shared.planes cimport as_planes, outer_shape, per_axis
from pydl._core.tensor.tensor cimport Tensor, shape_of

from pydl._core.dispatch.op import helper, public_op
from pydl._core.ops._shared.planes import LARGEST
from pydl.errors import ArgumentError, ShapeError


@helper
def padding_pairs(str op, padding, tuple kernel, tuple stride, tuple dilation):
    """The zeros (before, after) along each axis, for numbers, "valid" or "same"."""
    if not isinstance(padding, str):
        return [(each, each) for each in per_axis(op, "padding", padding, len(kernel), 0)]
    if padding == "valid":
        return [(0, 0)] * len(kernel)
    if padding != "same":
        raise ArgumentError(f"{op}: `padding` must be 'same', 'valid' or integers, not {padding!r}.")
    if max(stride) > 1:
        raise ArgumentError(f"{op}: padding='same' needs a stride of 1, not {stride}.")
    totals = [(taps - 1) * gap for taps, gap in zip(kernel, dilation)]
    return [(total // 2, total - total // 2) for total in totals]


cdef Tensor checked_weight(str op, Tensor x, weight, Py_ssize_t dims, groups, bint is_transposed):
    cdef Tensor w = require_like(op, "weight", weight, "input", x, None)
    shape = shape_of(w)
    if len(shape) != dims + 2 or 0 in shape[2:] or shape[0] % groups:
        first, second = ("in", "out") if is_transposed else ("out", "in")
        raise ShapeError(
            f"{op}: `weight` has shape {shape}; it must be ({first}_channels, {second}_channels / groups, "
            f"{'kernel' if dims == 1 else 'kernel height, kernel width'}), "
            f"with {first}_channels a multiple of groups={groups} and a kernel that is not empty."
        )
    needed, given = shape[0] if is_transposed else shape[1] * groups, shape_of(x)[-dims - 1]
    if given != needed:
        raise ShapeError(
            f"{op}: `input` of shape {shape_of(x)} has {given} channels, but `weight` of shape {shape} "
            f"with groups={groups} needs {needed}. Channels come before the {'length' if dims == 1 else 'height'}."
        )
    return w


cdef list output_sizes(str op, tuple sizes, tuple kernel, tuple stride, list pairs, tuple dilation, tuple extra):
    """`extra` is a transposed convolution's output padding, and None for a plain one."""
    outputs = []
    for axis, (before, after) in enumerate(pairs):
        window = (kernel[axis] - 1) * dilation[axis] + 1
        if extra is None:
            padded = sizes[axis] + before + after
            outputs.append((padded - window) // stride[axis] + 1)
            if padded < window:
                raise ShapeError(
                    f"{op}: the kernel {kernel} with dilation {dilation} spans {window}, but the input of size "
                    f"{sizes} is only {padded} long there, padding included."
                )
        else:
            if extra[axis] >= max(stride[axis], dilation[axis]):
                raise ArgumentError(
                    f"{op}: `output_padding` {extra} must be less than the stride {stride} or the dilation {dilation}."
                )
            padded = (sizes[axis] - 1) * stride[axis] + window + extra[axis]
            outputs.append(padded - before - after)
            if outputs[axis] < 1:
                raise ShapeError(f"{op}: a padding of {before} leaves nothing of an output that is {padded} long.")
        if padded > LARGEST:
            raise ShapeError(f"{op}: a padded length of {padded} is more than the limit of {LARGEST}.")
    return outputs


cdef Tensor convolve(str op, Py_ssize_t dims, input, weight, bias, stride, padding, dilation, groups, tuple extra):
    cdef bint is_transposed = extra is not None
    cdef Tensor x = require_floating(op, "input", input), b = None
    planes, shape, groups = as_planes(op, x, dims), shape_of(x), per_axis(op, "groups", groups, 1, 1)[0]
    cdef Tensor w = checked_weight(op, x, weight, dims, groups, is_transposed)
    weight_shape, column = shape_of(w), (1,) * (2 - dims)
    if bias is not None:
        channels = weight_shape[1] * groups if is_transposed else weight_shape[0]
        b = require_like(op, "bias", bias, "weight", w, (channels,))
    stride, dilation = per_axis(op, "stride", stride, dims, 1), per_axis(op, "dilation", dilation, dims, 1)
    pairs = padding_pairs(op, padding, weight_shape[2:], stride, dilation)
    size = tuple(output_sizes(op, shape[-dims:], weight_shape[2:], stride, pairs, dilation, extra)) + column
    geometry = stride + column, (pairs[0][0], pairs[1][0] if dims == 2 else 0), dilation + column, groups
    kernels, weights, input_size = x.backend.convolution, w.array.reshape(weight_shape + column), planes.shape[2:]
    forward, reverse = (kernels.image, kernels.features) if is_transposed else (kernels.features, kernels.image)
    result = forward(planes, weights, None if b is None else b.array, size, geometry)
    result_shape, for_x, for_weight, for_bias = result.shape, needs_grad(x), needs_grad(w), needs_grad(b)

    def backward(grad):
        grad = grad.reshape(result_shape)
        image, features = (grad, planes) if is_transposed else (planes, grad)
        return (
            reverse(grad, weights, None, input_size, geometry).reshape(shape) if for_x else None,
            kernels.weights(image, features, weights.shape[2:], geometry).reshape(weight_shape) if for_weight else None,
            kernels.channel_sums(grad) if for_bias else None,
        )

    reads = (x if for_weight else None, w if for_x else None)
    return record(op, (x, w, b), result.reshape(outer_shape(result, len(shape), dims)), new_rule(backward, FRESH), reads)


@public_op
def conv1d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """Slide weight (out, in / groups, kernel) along input ([batch,] in, length). The kernel is not flipped."""
    return convolve("conv1d", 1, input, weight, bias, stride, padding, dilation, groups, None)


@public_op
def conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """Slide weight (out, in / groups, kernel height, kernel width) over input ([batch,] in, height, width)."""
    return convolve("conv2d", 2, input, weight, bias, stride, padding, dilation, groups, None)


@public_op
def conv_transpose1d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """The gradient of `conv1d` for its input, as an op. `weight` is (in, out / groups, kernel)."""
    op = "conv_transpose1d"
    padding, extra = per_axis(op, "padding", padding, 1, 0), per_axis(op, "output_padding", output_padding, 1, 0)
    return convolve(op, 1, input, weight, bias, stride, padding, dilation, groups, extra)


@public_op
def conv_transpose2d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """The gradient of `conv2d` for its input, as an op. `weight` is (in, out / groups, kernel height, kernel width)."""
    op = "conv_transpose2d"
    padding, extra = per_axis(op, "padding", padding, 2, 0), per_axis(op, "output_padding", output_padding, 2, 0)
    return convolve(op, 2, input, weight, bias, stride, padding, dilation, groups, extra)
