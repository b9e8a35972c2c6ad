"""Convolution, pooling and interpolation, along one, two or three axes."""

from functools import partial
from typing import Any

from pydl._core.ops.convolution import padding_pairs
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl.onnx._dispatch import rule
from pydl.onnx._graph import FLOAT32, FLOAT64, INT64, Value, cast, choose, count_to, emit, reduce
from pydl.onnx._rules.shapes import given_sizes, replaced, require_fixed
from pydl.onnx._sizes import are_same, as_size, is_free, lowest, shaped, unknown
from pydl.onnx._trace import refuse


def _per_axis(sizes: Any, dims: int) -> list[int]:
    given = [int(size) for size in leaves(sizes)]
    return given * dims if len(given) == 1 else given


def _planes(op: str, x: Value, operands: list[Any], channels: Any, sizes: list[Any], **options: Any) -> Value:
    """The node always gets a batch."""
    operands, is_batched = [each for each in operands if each is not None], x.ndim == len(sizes) + 2
    result = emit(op, x if is_batched else x.unsqueeze(0), *operands, **options)
    return shaped(result if is_batched else emit("Squeeze", result, [0]), [*x.shape[:is_batched], channels, *sizes])


def _windows(x: Value, out: Tensor, pads: list[int], kernel: Any, stride: Any, dilation: Any) -> list[Any]:
    dims, counts = len(kernel), []
    for at, size in enumerate(x.shape[-dims:]):
        count = (size + pads[at] + pads[at + dims] - (kernel[at] - 1) * dilation[at] - 1) // stride[at] + 1
        counts.append(out.shape[at - dims] if not is_free(size) else count if lowest(count) >= 0 else None)
    return counts


@rule("conv1d", "conv2d", "conv3d")
def _convolution(out: Tensor, input: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, groups = settings
    kernel, stride, dilation = (_per_axis(each, weight.ndim - 2) for each in (weight.shape[2:], stride, dilation))
    pairs = padding_pairs("conv", padding, tuple(kernel), tuple(stride), tuple(dilation))
    pads = [int(pair[side]) for side in (0, 1) for pair in pairs]
    options = {"kernel_shape": kernel, "strides": stride, "pads": pads, "dilations": dilation, "group": int(groups)}
    sizes = _windows(input, out, pads, kernel, stride, dilation)
    return _planes("Conv", input, [weight, bias], weight.shape[0], sizes, **options)


@rule("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _transposed_convolution(out: Tensor, input: Value, weight: Value, bias: Value | None, *given: Any) -> Value:
    dims, (stride, padding, output_padding, groups, dilation) = weight.ndim - 2, given
    settings = [_per_axis(each, dims) for each in (weight.shape[2:], stride, padding, output_padding, dilation)]
    sizes = [
        (size - 1) * step - 2 * zeros + (taps - 1) * gap + extra + 1
        for size, taps, step, zeros, extra, gap in zip(input.shape[-dims:], *settings, strict=True)
    ]
    options = dict(zip(("kernel_shape", "strides", "pads", "output_padding", "dilations"), settings, strict=True))
    options["pads"] *= 2
    if any(extra >= step for extra, step in zip(options["output_padding"], options["strides"], strict=True)):
        refuse(f"`conv_transpose{dims}d` is exported only with an `output_padding` below its `stride`.")
    channels = weight.shape[1] * groups
    return _planes("ConvTranspose", input, [weight, bias], channels, sizes, group=int(groups), **options)


def _whole_axes(kind: str, dims: int, x: Value, window: Any, dilation: Any) -> tuple[Value, list[Any]]:
    """Reduce each free axis that one window covers. What is left to pool has a window of 1 there."""
    kernel, stride, padding, dilation = (given_sizes(each) for each in (*window, dilation))
    kernel, stride, padding, dilation = (
        each * (dims // len(each)) for each in (kernel, stride or kernel, padding, dilation)
    )
    for at in range(-dims, 0):
        if is_free(kernel[at]) and are_same(kernel[at], x.shape[at]) and (padding[at], dilation[at]) == (0, 1):
            axis, kernel[at], stride[at] = x.ndim + at, 1, 1
            x = shaped(reduce(kind, x, [axis], True), replaced(x.shape, axis, 1))
    return x, [kernel, stride, padding]


def _pooling(op: str, out: Tensor, dims: int, x: Value, window: Any, dilation: Any, ceil_mode: bool) -> Any:
    """The result's sizes, and the node's attributes."""
    kernel, stride, padding, dilation = (_per_axis(each, dims) for each in (*window, dilation))
    pads = padding * 2
    sizes = _windows(x, out, pads, kernel, stride, dilation)
    for at, size in enumerate(x.shape[-dims:] if ceil_mode else ()):  # Runtimes differ on it, so it becomes padding.
        size = require_fixed(op, size, "it has ceil_mode and the axis that it pools")
        end = (sizes[at] - 1) * stride[at] + (kernel[at] - 1) * dilation[at] + 1
        pads[dims + at] = max(end - size - padding[at], padding[at])
        if pads[dims + at] >= kernel[at]:
            refuse(f"`{op}` with ceil_mode and this dilation has no ONNX form.")
    return sizes, {"kernel_shape": kernel, "strides": stride, "pads": pads}


@rule("max_pool")
def _max_pool(out: Tensor, dims: int, x: Value, *settings: Any) -> Value:
    *window, dilation, ceil_mode, return_indices = settings
    if return_indices:
        refuse(f"`max_pool{dims}d` with return_indices has no ONNX form.")
    x, window = _whole_axes("Max", dims, x, window, dilation)
    sizes, options = _pooling(f"max_pool{dims}d", out, dims, x, window, dilation, ceil_mode)
    return _planes("MaxPool", x, [], x.shape[-dims - 1], sizes, dilations=_per_axis(dilation, dims), **options)


@rule("avg_pool")
def _avg_pool(out: Tensor, dims: int, x: Value, *settings: Any) -> Value:
    *window, ceil_mode, count_include_pad, divisor_override = settings
    if divisor_override is not None:
        refuse(f"`avg_pool{dims}d` with divisor_override has no ONNX form.")
    x, window = _whole_axes("Mean", dims, x, window, 1)
    sizes, options = _pooling(f"avg_pool{dims}d", out, dims, x, window, 1, ceil_mode)
    befores, afters = options["pads"][:dims], options["pads"][dims:]
    if count_include_pad and befores != afters:
        if any(befores):  # The given padding would count, and that for ceil_mode would not.
            refuse(f"`avg_pool{dims}d` with ceil_mode and padding needs count_include_pad=False.")
        count_include_pad = False
    return _planes("AveragePool", x, [], x.shape[-dims - 1], sizes, count_include_pad=int(count_include_pad), **options)


def _adaptive(kind: str, x: Value, counts: list[Any]) -> Value:
    """Along each axis in turn: gather every window to the length of the longest, and reduce it."""
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        size = x.shape[axis]
        if count is None or are_same(count := as_size(count), size):
            continue
        if are_same(count, 1):
            result = reduce(kind, x, [axis], True)
        else:
            index = count_to(count).unsqueeze(1)
            starts, ends = index * size / count, ((index + 1) * size + count - 1) / count
            places = starts + count_to(reduce("Max", ends - starts, []))
            windows, spread = x.take(emit("Min", places, ends - 1), axis), range(2, x.ndim - axis + 1)
            if kind == "Max":
                result = reduce("Max", windows, [axis + 1])
            else:
                sums = reduce("Sum", choose((places < ends).unsqueeze(*spread), windows, 0), [axis + 1])
                result = sums / cast(ends - starts, x.dtype).reshape([-1] + [1] * len(spread))
        x = shaped(result, replaced(x.shape, axis, count))
    return x


def _adaptive_pool(kind: str, out: Any, dims: int, x: Value, output_size: Any, return_indices: bool = False) -> Value:
    if return_indices:
        refuse(f"`adaptive_max_pool{dims}d` with return_indices has no ONNX form.")
    counts = list(leaves(output_size))
    return _adaptive(kind, x, counts * (dims // len(counts)))


rule("adaptive_avg_pool")(partial(_adaptive_pool, "Mean"))
rule("adaptive_max_pool")(partial(_adaptive_pool, "Max"))


def _scaled_size(size: Any, factor: float) -> Any:
    if not is_free(size):
        return int(size * factor)
    if factor.is_integer():
        return size * int(factor)
    return unknown(cast(cast(size, FLOAT64) * factor, INT64), f"int({size} * {factor})")


def _resized(x: Value, axis: int, count: Any, factor: float | None, mode: str, align_corners: bool) -> Value:
    """The sums of ext/ops/_shared/taps.pyx. ONNX's Resize settles positions on a border differently."""
    size, index = cast(x.shape[axis], FLOAT64), cast(count_to(count), FLOAT64)
    last, wanted = cast(x.shape[axis] - 1, INT64), cast(count, FLOAT64)
    step = size / wanted if factor is None else cast(1 / factor, FLOAT64)
    if mode.startswith("nearest"):
        positions = (cast(index, FLOAT32) + 0.5 * (mode == "nearest-exact")) * cast(step, FLOAT32)
        return x.take(emit("Min", cast(positions, INT64), last), axis)
    aligned = index * ((size - 1) / emit("Max", wanted - 1, 1))
    positions = aligned if align_corners else choose(size.equals(wanted), aligned, (index + 0.5) * step - 0.5)
    positions = emit("Min", emit("Max", positions, 0), size - 1)
    before = cast(positions, INT64)
    share = cast(positions - emit("Floor", positions), x.dtype).reshape([-1] + [1] * (x.ndim - axis - 1))
    return x.take(before, axis) * (1 - share) + x.take(emit("Min", before + 1, last), axis) * share


@rule("interpolate")
def _interpolate(out: Tensor, input: Value, size: Any, scale_factor: Any, mode: str, *settings: Any) -> Value:
    align_corners, recompute_scale_factor, antialias = settings
    if antialias or mode == "bicubic":
        refuse("`interpolate` has no ONNX form with mode='bicubic' or with `antialias`.")
    given = [float(each) for each in leaves(scale_factor)] if size is None else given_sizes(size)
    given *= (input.ndim - 2) // len(given)
    counts = list(map(_scaled_size, input.shape[2:], given)) if size is None else given
    if mode == "area":
        return _adaptive("Mean", input, counts)
    for axis, count in enumerate(counts, 2):
        factor = given[axis - 2] if size is None and not recompute_scale_factor else None
        input = shaped(_resized(input, axis, count, factor, mode, align_corners), replaced(input.shape, axis, count))
    return input
