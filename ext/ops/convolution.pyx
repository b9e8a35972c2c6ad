"""Convolutions. The transposed one is the other's gradient, so three kernels serve both, and volumes too."""
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule, with_autocast
from pydl._core.dispatch.checks cimport require_floating, require_like
from pydl._core.ops._shared.planes cimport as_planes, outer_shape, per_axis
from pydl._core.tensor.tensor cimport Tensor, shape_of

from pydl._core.dispatch.op import helper, public_op
from pydl._core.ops._shared.planes import AXES, LARGEST
from pydl._core.ops.joining import cat
from pydl._core.ops.windows import summed_windows, windows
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
            f"{'kernel' if dims == 1 else 'kernel ' + AXES[dims].replace(', ', ', kernel ')}), "
            f"with {first}_channels a multiple of groups={groups} and a kernel that is not empty."
        )
    needed, given = shape[0] if is_transposed else shape[1] * groups, shape_of(x)[-dims - 1]
    if given != needed:
        raise ShapeError(
            f"{op}: `input` of shape {shape_of(x)} has {given} channels, but `weight` of shape {shape} "
            f"with groups={groups} needs {needed}. Channels come before the {AXES[dims].partition(',')[0]}."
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


cdef enum:
    IMAGE, WEIGHTS, FEATURES


cdef object third_of(backend, int wanted, list known, tuple shapes, tuple geometry):
    """sum(features * conv(image, weights)) is linear in each of the three. This is its gradient for one of them."""
    kernels, size = backend.convolution, shapes[wanted][2:]
    if wanted == WEIGHTS:
        return kernels.weights(known[IMAGE], known[FEATURES], size, geometry)
    kernel, source = (kernels.image, known[FEATURES]) if wanted == IMAGE else (kernels.features, known[IMAGE])
    return kernel(source, known[WEIGHTS], None, size, geometry)


cdef Tensor recorded_third(str op, int wanted, list known, tuple shapes, tuple geometry):
    """The same on Tensors. Its own gradients are two more of its kind."""
    others = [role for role in (IMAGE, WEIGHTS, FEATURES) if role != wanted]
    inputs = tuple([known[role] for role in others])
    backend, needs = (<Tensor>inputs[0]).backend, [needs_grad(each) for each in inputs]
    arrays = [None if role == wanted else (<Tensor>known[role]).array for role in range(3)]

    def backward(grad):
        given = [*arrays[:wanted], grad, *arrays[wanted + 1:]]
        return [third_of(backend, role, given, shapes, geometry) if need else None for role, need in zip(others, needs)]

    def formula(grad, saved):
        given = [*saved.inputs[:wanted], grad, *saved.inputs[wanted:]]
        return [need and recorded_third(op, role, given, shapes, geometry) for role, need in zip(others, saved.needs)]

    result = third_of(backend, wanted, arrays, shapes, geometry)
    return record(op, inputs, result, with_autocast(new_rule(backward, FRESH, formula)), inputs)


cdef Tensor slide_over_depth(str op, Tensor x, Tensor w, Tensor b, tuple size, flat_padding, tuple settings):
    """Each output plane is a flat convolution, whose channels are those of all the input planes that it reads."""
    (batch, channels, _, height, width), (stride, pairs, dilation, groups) = shape_of(x), settings
    rows, taps = x.flatten(3), shape_of(w)[2]
    if any(pairs[0]):
        before, after = [rows.new_zeros(batch, channels, count, height * width) for count in pairs[0]]
        rows = cat([before, rows, after], 2)
    read = windows(op, rows, (taps, 1), (stride[0], 1), (dilation[0], 1)).permute(0, 4, 1, 2, 3, 5)
    planes = read.reshape(batch * size[0], channels * taps, height, width)
    result = convolve(op, 2, planes, w.flatten(1, 2), b, stride[1:], flat_padding, dilation[1:], groups, None)
    return result.reshape(batch, size[0], shape_of(w)[0], *size[1:]).transpose(1, 2).contiguous()


cdef Tensor spread_over_depth(str op, Tensor x, Tensor w, Tensor b, tuple size, flat_padding, extra, tuple settings):
    """The transpose of that: each input plane gives its share of several output planes."""
    (batch, _, depth, _, _), (stride, pairs, dilation, groups) = shape_of(x), settings
    channels, taps, area = shape_of(w)[1] * groups, shape_of(w)[2], size[1] * size[2]
    planes = x.transpose(1, 2).flatten(0, 1)
    shares = convolve(op, 2, planes, w.flatten(1, 2), None, stride[1:], flat_padding, dilation[1:], groups, extra[1:])
    shares = shares.reshape(batch, depth, channels, taps, 1, area).permute(0, 2, 3, 4, 1, 5)
    padded = summed_windows(op, shares, (size[0] + sum(pairs[0]), area), (stride[0], 1), (dilation[0], 1))
    result = padded[:, :, pairs[0][0]:pairs[0][0] + size[0]].reshape(batch, channels, *size)
    return result.contiguous() if b is None else result + b.reshape(channels, 1, 1, 1)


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
    if dims == 3:
        volumes, settings = x.reshape(planes.shape), (stride, pairs, dilation, groups)
        if is_transposed:
            result = spread_over_depth(op, volumes, w, b, size, padding[1:], extra, settings)
        else:
            flat_padding = padding if isinstance(padding, str) else [before for before, _ in pairs[1:]]
            result = slide_over_depth(op, volumes, w, b, size, flat_padding, settings)
        return result if len(shape) == 5 else result.squeeze(0)
    geometry = stride + column, (pairs[0][0], pairs[1][0] if dims == 2 else 0), dilation + column, groups
    backend, weights = x.backend, w.array.reshape(weight_shape + column)
    forward = backend.convolution.image if is_transposed else backend.convolution.features
    result = forward(planes, weights, None if b is None else b.array, size, geometry)
    for_x, for_weight, for_bias = needs_grad(x), needs_grad(w), needs_grad(b)
    source, order = (FEATURES, -1) if is_transposed else (IMAGE, 1)
    result_shape, shapes = result.shape, (planes.shape, weights.shape, result.shape)[::order]

    def backward(grad):
        known = [planes, weights, grad.reshape(result_shape)][::order]
        return (
            third_of(backend, source, known, shapes, geometry).reshape(shape) if for_x else None,
            third_of(backend, WEIGHTS, known, shapes, geometry).reshape(weight_shape) if for_weight else None,
            backend.convolution.channel_sums(known[FEATURES - source]) if for_bias else None,
        )

    def formula(grad, saved):
        given = [*saved.inputs[:2], grad][::order]
        known = [None if each is None else each.reshape(full) for each, full in zip(given, shapes)]
        return (
            recorded_third(op, source, known, shapes, geometry).reshape(shape) if for_x else None,
            recorded_third(op, WEIGHTS, known, shapes, geometry).reshape(weight_shape) if for_weight else None,
            known[FEATURES - source].sum((0, 2, 3)) if for_bias else None,
        )

    reads, rule = (x if for_weight else None, w if for_x else None), with_autocast(new_rule(backward, FRESH, formula))
    return record(op, (x, w, b), result.reshape(outer_shape(result, len(shape), dims)), rule, reads)


@public_op
def conv1d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """Slide weight (out, in / groups, kernel) along input ([batch,] in, length). The kernel is not flipped."""
    return convolve("conv1d", 1, input, weight, bias, stride, padding, dilation, groups, None)


@public_op
def conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """Slide weight (out, in / groups, kernel height, kernel width) over input ([batch,] in, height, width)."""
    return convolve("conv2d", 2, input, weight, bias, stride, padding, dilation, groups, None)


@public_op
def conv3d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """Slide weight (out, in / groups, *kernel) through input ([batch,] in, depth, height, width)."""
    return convolve("conv3d", 3, input, weight, bias, stride, padding, dilation, groups, None)


cdef Tensor transposed(Py_ssize_t dims, input, weight, bias, stride, padding, output_padding, groups, dilation):
    op = f"conv_transpose{dims}d"
    padding, extra = per_axis(op, "padding", padding, dims, 0), per_axis(op, "output_padding", output_padding, dims, 0)
    return convolve(op, dims, input, weight, bias, stride, padding, dilation, groups, extra)


@public_op
def conv_transpose1d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """The gradient of `conv1d` for its input, as an op. `weight` is (in, out / groups, kernel)."""
    return transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


@public_op
def conv_transpose2d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """The gradient of `conv2d` for its input, as an op. `weight` is (in, out / groups, kernel height, kernel width)."""
    return transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


@public_op
def conv_transpose3d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """The gradient of `conv3d` for its input, as an op. `weight` is (in, out / groups, *kernel)."""
    return transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)
