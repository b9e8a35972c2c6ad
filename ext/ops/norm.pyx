"""Normalisation: y = (x - mean) / sqrt(variance + eps) * weight + bias, with the moments taken over various axes."""
cimport cython

from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, Context, Rule, new_rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport as_sizes, require_floating, require_like
from pydl._core.dispatch.scalars cimport checked_number
from pydl._core.tensor.shapes cimport with_shape
from pydl._core.tensor.tensor cimport Tensor, mark_written, shape_of, wrap

from math import prod

from pydl._core.autograd.composite import through
from pydl._core.autograd.saved import zero_gradients
from pydl._core.dispatch.op import public_op
from pydl.errors import ArgumentError, ShapeError


cdef Tensor optional(str op, str name, value, Tensor x, tuple shape):
    return None if value is None else require_like(op, name, value, "input", x, shape)


cdef object as_vector(Tensor tensor):
    if tensor is None:
        return None
    return tensor.array if len(shape_of(tensor)) == 1 else tensor.array.reshape(-1)


@cython.final
@cython.no_gc
cdef class NormRule(Rule):
    cdef Backend backend
    cdef object kernels, kind, groups, values, weight, eps, moments
    cdef tuple sizes, shape, weight_shape, bias_shape  # The last two may be None.
    cdef bint has_constant_moments, for_x

    cdef object backward(self, grad, Context context):
        x_grad, weight_grad, bias_grad = self.kernels.backward(
            self.kind, self.groups, self.values, self.weight, self.eps, self.moments, self.has_constant_moments,
            with_shape(grad, self.sizes), self.for_x,
        )
        return (
            with_shape(x_grad, self.shape) if self.for_x else None,
            None if self.weight_shape is None else with_shape(weight_grad, self.weight_shape),
            None if self.bias_shape is None else with_shape(bias_grad, self.bias_shape),
        )

    cdef object differentiate(self, grad, saved):
        return through(self.composite, grad, saved)

    def composite(self, x, weight, bias):
        x, axes = x.reshape(self.sizes[0], self.groups, -1), 2
        if self.kind == "batch":
            x, axes = x.reshape(self.sizes), (0, 2)
        if self.has_constant_moments:
            mean, variance = wrap(self.moments, self.backend).to(x.dtype).unsqueeze(2).unbind(1)
            x = x - mean
        else:
            x = x if self.kind == "rms" else x - x.mean(axes, True)
            variance = x.square().mean(axes, True)
        y = (x * (variance + self.eps).rsqrt()).reshape(*self.sizes[:2], -1)
        y = y if weight is None else y * weight.reshape(-1, 1)
        return (y if bias is None else y + bias.reshape(-1, 1)).reshape(self.shape)


cdef Tensor normalise_nothing(str op, Tensor x, Tensor w, Tensor b):
    memory, dtype = x.backend.memory, x.dtype.numpy
    shapes = [None if each is None else shape_of(each) for each in (x, w, b)]

    def backward(grad):
        return [None if shape is None else memory.zeros(shape, dtype) for shape in shapes]

    return record(op, (x, w, b), memory.empty(shapes[0], dtype), new_rule(backward, FRESH, zero_gradients))


cdef tuple normalise(str op, str kind, groups, Tensor x, tuple sizes, Tensor w, Tensor b, eps, constants=None):
    """The result and the moments, for x seen as `sizes`: (batch, channels[, size]). `constants` are moments to use."""
    eps = checked_number(op, "eps", eps)
    if not <double>eps >= 0:
        raise ArgumentError(f"{op}: `eps` must not be negative, but it is {eps}.")
    for size in sizes:
        if size == 0:
            return normalise_nothing(op, x, w, b), None
    cdef NormRule rule = NormRule.__new__(NormRule)
    rule.returns, rule.kernels = FRESH, x.backend.norm
    rule.backend, rule.kind, rule.groups, rule.eps, rule.sizes = x.backend, kind, groups, eps, sizes
    rule.weight_shape, rule.bias_shape = None if w is None else shape_of(w), None if b is None else shape_of(b)
    rule.shape, rule.has_constant_moments, rule.for_x = shape_of(x), constants is not None, needs_grad(x)
    rule.values, rule.weight = with_shape(x.backend.memory.contiguous(x.array), sizes), as_vector(w)
    result, rule.moments = rule.kernels.forward(kind, groups, rule.values, rule.weight, as_vector(b), eps, constants)
    return record(op, (x, w, b), with_shape(result, rule.shape), rule, (x, w)), rule.moments


cdef Tensor normalise_last(str op, str kind, Tensor x, normalized_shape, weight, bias, eps):
    cdef tuple shape = shape_of(x), last = as_sizes(op, (normalized_shape,))
    cdef bint is_matrix = len(shape) == 2 and len(last) == 1
    if not last or (shape[1] != last[0] if is_matrix else shape[-len(last):] != last):
        raise ShapeError(f"{op}: `input` has shape {shape}, which does not end in `normalized_shape`, {last}.")
    w, b = optional(op, "weight", weight, x, last), optional(op, "bias", bias, x, last)
    sizes = shape if is_matrix else (prod(shape[:-len(last)]), prod(last))
    return normalise(op, kind, 1, x, sizes, w, b, eps)[0]


@public_op
def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    """Normalise over the last dimensions, which have the shape `normalized_shape`, as do `weight` and `bias`."""
    cdef Tensor x = require_floating("layer_norm", "input", input)
    return normalise_last("layer_norm", "layer", x, normalized_shape, weight, bias, eps)


@public_op
def rms_norm(input, normalized_shape, weight=None, eps=None):
    """x / sqrt(mean(x^2) + eps) * weight over the last dimensions. `eps` defaults to the dtype's machine epsilon."""
    cdef Tensor x = require_floating("rms_norm", "input", input)
    if eps is None:
        eps = 2.0 ** -23 if x.array.itemsize == 4 else 2.0 ** -52
    return normalise_last("rms_norm", "rms", x, normalized_shape, weight, None, eps)


cdef tuple channel_sizes(str op, Tensor x):
    shape = shape_of(x)
    if len(shape) < 2:
        raise ShapeError(f"{op}: `input` must be (batch, channels, ...), but it has shape {shape}.")
    return shape[0], shape[1], prod(shape[2:])


@public_op
def group_norm(input, num_groups, weight=None, bias=None, eps=1e-5):
    """Normalise each example of (batch, channels, ...) in `num_groups` equal runs of channels."""
    cdef Tensor x = require_floating("group_norm", "input", input)
    sizes, (groups,) = channel_sizes("group_norm", x), as_sizes("group_norm", ((num_groups,),))
    if groups < 1 or sizes[1] % groups:
        raise ShapeError(f"group_norm: the channels of shape {shape_of(x)} do not divide into {groups} groups.")
    w, b = optional("group_norm", "weight", weight, x, sizes[1:2]), optional("group_norm", "bias", bias, x, sizes[1:2])
    return normalise("group_norm", "group", groups, x, sizes, w, b, eps)[0]


@public_op
def batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    """Normalise each channel of (batch, channels, ...).

    In training the batch's own moments are used, and the running ones, if given, move towards them by the fraction
    `momentum`; the running variance is the unbiased one. Otherwise the running moments are used.
    """
    op = "batch_norm"
    cdef Tensor x = require_floating(op, "input", input)
    sizes, backend = channel_sizes(op, x), x.backend
    w, b = optional(op, "weight", weight, x, sizes[1:2]), optional(op, "bias", bias, x, sizes[1:2])
    cdef Tensor mean = optional(op, "running_mean", running_mean, x, sizes[1:2])
    cdef Tensor variance = optional(op, "running_var", running_var, x, sizes[1:2])
    if (mean is None) != (variance is None) or (mean is None and not training):
        raise ArgumentError(f"{op}: give both `running_mean` and `running_var`, or in training neither.")
    if needs_grad(mean) or needs_grad(variance):
        raise ArgumentError(f"{op}: `running_mean` and `running_var` get no gradient, so they must not require one.")
    if not training:
        constants = backend.xp.empty((sizes[1], 2), "float64")
        constants[:, 0], constants[:, 1] = mean.array, variance.array
        return normalise(op, "batch", 1, x, sizes, w, b, eps, constants)[0]
    count, momentum = sizes[0] * sizes[2], 0 if mean is None else checked_number(op, "momentum", momentum)
    if count == 1:
        raise ShapeError(
            f"{op}: training needs more than 1 value per channel, but `input` has shape {shape_of(x)}. "
            "Call eval() on the model, or drop a last batch of one example."
        )
    if mean is not None and not (backend.memory.is_writable(mean.array) and backend.memory.is_writable(variance.array)):
        raise ArgumentError(f"{op}: training updates `running_mean` and `running_var`, but one is read-only.")
    result, moments = normalise(op, "batch", 1, x, sizes, w, b, eps)
    if mean is not None and moments is not None:
        backend.norm.update_running(mean.array, variance.array, moments, momentum, count / (count - 1))
        mark_written(mean)
        mark_written(variance)
    return result
