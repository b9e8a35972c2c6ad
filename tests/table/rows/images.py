"""Convolution, pooling and interpolation."""

import numpy as np

from reference import images as twin
from table import Layer, Row


def function(name, label, reference, *inputs, **options):
    def run(lib, *tensors):
        return getattr(lib.nn.functional, name)(*tensors, **options)

    return Row(f"{name} {label}".strip(), run, reference, *inputs)


def convolution(name, label, *inputs, **options):
    reference = twin.conv_transpose if "transpose" in name else twin.conv
    return function(name, label, lambda *arrays: reference(*arrays, **options), *inputs, **options)


def padded(x, mode, *pairs):
    return np.pad(x, [(0, 0), (0, 0), *pairs], mode)


def max_pool(*window):
    return lambda x: twin.max_pool(x, twin.sliding_windows(x, *window))


def avg_pool(*window, **options):
    return lambda x: twin.avg_pool(x, twin.sliding_windows(x, *window), **options)


def adaptive_max(counts):
    return lambda x: twin.max_pool(x, twin.adaptive_windows(x, counts))


def adaptive_avg(counts):
    return lambda x: twin.avg_pool(x, twin.adaptive_windows(x, counts))


def plain(name, build, reference, shape):
    return Layer(name, build, lambda _, x: reference(x), shape)


ROWS = [
    convolution("conv1d", "", "n c l+2*k", "o c k", "o", stride=2, padding=1, dilation=2),
    convolution("conv2d", "", "n c h+2 w+1", "o c 3 2", "o"),
    convolution(
        "conv2d",
        "strided, in groups",
        "n 2*c h+2 w+2",
        "2*o c 3 2",
        stride=(2, 3),
        padding=(1, 2),
        dilation=(1, 2),
        groups=2,
    ),
    convolution("conv2d", "depthwise", "n 5 h w", "10 1 3 3", "10", padding=1, groups=5),
    convolution("conv_transpose1d", "", "n c l+1", "c o k+1", "o", stride=3, padding=1, output_padding=2),
    convolution(
        "conv_transpose2d",
        "",
        "n 2*c h+1 w",
        "2*c o 2 3",
        "2*o",
        stride=(2, 1),
        padding=1,
        output_padding=1,
        groups=2,
        dilation=(1, 2),
    ),
    function(
        "conv1d",
        "same",
        lambda x, w: twin.conv(padded(x, "constant", (2, 2)), w, dilation=2),
        "n c l",
        "o c 3",
        padding="same",
        dilation=2,
    ),
    function("conv2d", "without a batch", lambda x, w: twin.conv(x[None], w)[0], "c h+1 w", "o c 2 1", padding="valid"),
    Layer(
        "Conv1d",
        lambda nn: nn.Conv1d(4, 6, 3, padding=1, groups=2),
        lambda w, x: twin.conv(x, w["weight"], w["bias"], padding=1, groups=2),
        "n 4 l",
    ),
    Layer(
        "Conv2d",
        lambda nn: nn.Conv2d(3, 9, (2, 3), 2, bias=False),
        lambda w, x: twin.conv(x, w["weight"], stride=2),
        "n 3 h+1 w+2",
    ),
    Layer(
        "ConvTranspose1d",
        lambda nn: nn.ConvTranspose1d(3, 2, 4, 2, 1),
        lambda w, x: twin.conv_transpose(x[None], w["weight"], w["bias"], 2, 1)[0],
        "3 l",
    ),
    Layer(
        "ConvTranspose2d to a size",
        lambda nn: nn.ConvTranspose2d(2, 9, 3, 2, 1),
        lambda w, x: twin.conv_transpose(x, w["weight"], w["bias"], 2, 1, (1, 0)),
        "n 2 h w",
        call=lambda layer, x: layer(x, output_size=[2 * x.shape[2], 2 * x.shape[3] - 1]),
    ),
    function(
        "max_pool1d",
        "",
        max_pool(3, 2, 1, 2),
        "n c l+2",
        kernel_size=3,
        stride=2,
        padding=1,
        dilation=2,
        return_indices=True,
    ),
    function(
        "max_pool2d",
        "",
        max_pool((3, 2), 2, 1, 1, True),
        "n c h w",
        kernel_size=(3, 2),
        stride=2,
        padding=1,
        ceil_mode=True,
        return_indices=True,
    ),
    function("avg_pool1d", "", avg_pool(4, 3, 2, 1, True), "n c l", kernel_size=4, stride=3, padding=2, ceil_mode=True),
    function(
        "avg_pool2d",
        "without the padding",
        avg_pool(3, (1, 2), 1, count_include_pad=False),
        "n c h w",
        kernel_size=3,
        stride=(1, 2),
        padding=1,
        count_include_pad=False,
    ),
    function("adaptive_max_pool1d", "", adaptive_max(3), "n c l", output_size=3, return_indices=True),
    function("adaptive_max_pool2d", "", adaptive_max((2, 5)), "n c h w", output_size=(2, 5), return_indices=True),
    function("adaptive_avg_pool1d", "", adaptive_avg(4), "n c l", output_size=4),
    function("adaptive_avg_pool2d", "", lambda x: adaptive_avg((x.shape[2], 3))(x), "n c h w", output_size=(None, 3)),
    function("interpolate", "nearest", lambda x: twin.nearest(x, (8, 4)), "n c h w", size=(8, 4)),
    function(
        "interpolate", "nearest-exact", lambda x: twin.nearest(x, [8], 0.5), "n c l", size=8, mode="nearest-exact"
    ),
    function("interpolate", "area", adaptive_avg(2), "n c h w", size=2, mode="area"),
    function("interpolate", "linear", lambda x: twin.linear(x, [7]), "n c l", size=7, mode="linear"),
    function(
        "interpolate",
        "corners aligned",
        lambda x: twin.linear(x, (3, 8), True),
        "n c h w",
        size=(3, 8),
        mode="bilinear",
        align_corners=True,
    ),
    plain("MaxPool1d", lambda nn: nn.MaxPool1d(2), lambda x: max_pool(2)(x[None])[0][0], "c l+1"),
    plain("MaxPool2d", lambda nn: nn.MaxPool2d(2), lambda x: max_pool(2)(x)[0], "n c h+1 w+1"),
    plain("AvgPool1d", lambda nn: nn.AvgPool1d(3), avg_pool(3), "n c l+2"),
    plain("AvgPool2d", lambda nn: nn.AvgPool2d(2, divisor_override=3), avg_pool(2, divisor=3), "n c h+1 w+1"),
    plain("AdaptiveMaxPool1d", lambda nn: nn.AdaptiveMaxPool1d(1), lambda x: x.max(2, keepdims=True), "n c l"),
    plain("AdaptiveMaxPool2d", lambda nn: nn.AdaptiveMaxPool2d(2, True), adaptive_max(2), "n c h w"),
    plain("AdaptiveAvgPool1d", lambda nn: nn.AdaptiveAvgPool1d(2), adaptive_avg(2), "n c l"),
    plain("AdaptiveAvgPool2d", lambda nn: nn.AdaptiveAvgPool2d(1), lambda x: x.mean((1, 2), keepdims=True), "c h w"),
    plain("Upsample", lambda nn: nn.Upsample(scale_factor=2), lambda x: x.repeat(2, 2).repeat(2, 3), "n c h w"),
    plain(
        "UpsamplingNearest2d",
        lambda nn: nn.UpsamplingNearest2d(scale_factor=2),
        lambda x: x.repeat(2, 2).repeat(2, 3),
        "n c h w",
    ),
    plain(
        "UpsamplingBilinear2d",
        lambda nn: nn.UpsamplingBilinear2d((5, 3)),
        lambda x: twin.linear(x, (5, 3), align_corners=True),
        "n c h w",
    ),
    plain(
        "Upsample bilinear",
        lambda nn: nn.Upsample(scale_factor=(2, 3), mode="bilinear"),
        lambda x: twin.linear(x, (2 * x.shape[2], 3 * x.shape[3])),
        "n c h w",
    ),
]
