"""Layers for volumes and patches, the further norms and losses, and the adaptive softmax."""

import numpy as np
from scipy.special import expit, log_softmax, softmax

from reference import images
from table import Ids, Layer, Mask, Row, Values

VOLUME, IMAGE = "2 2 d+2 h+2 4", "2 2 h+2 w+2"
WINDOW = {"stride": (2, 1, 2), "padding": (1, 0, 1)}
PADS = {"Constant": "constant", "Zero": "constant", "Reflection": "reflect", "Replication": "edge", "Circular": "wrap"}


def layer(name, args, twin, *inputs, call=None, **options):
    """For one without parameters."""
    return Layer(name, lambda nn: getattr(nn, name)(*args), lambda _, *xs: twin(*xs), *inputs, call=call, **options)


def pad_row(kind, dims):
    settings = [(1, 2, 0, 1, 2, 0)[: 2 * dims], *[0.0] * (kind == "Constant")]
    widths = [(0, 0)] * 2 + [(2, 0), (0, 1), (1, 2)][-dims:]
    return layer(f"{kind}Pad{dims}d", settings, lambda x: np.pad(x, widths, PADS[kind]), "2 c" + " n+2" * dims)


def unfolded(x):
    units = np.eye(x.shape[1] * 6).reshape(-1, x.shape[1], 2, 3)
    return images.conv(x, units, None, (1, 2), 1, (2, 1)).reshape(len(x), len(units), -1)


def folded(x):
    return images.conv_transpose(x.reshape(len(x), 8, 3, 3), np.eye(8).reshape(8, 2, 2, 2), None, (1, 2), (0, 1))


def shuffled(x):
    result = np.empty((*x.shape[:-3], x.shape[-3] // 4, 2 * x.shape[-2], 2 * x.shape[-1]))
    for row, column in np.ndindex(2, 2):
        result[..., row::2, column::2] = x[..., 2 * row + column :: 4, :, :]
    return result


def unshuffled(x):
    parts = np.stack([x[..., row::2, column::2] for row, column in np.ndindex(2, 2)], 2)
    return parts.reshape(len(x), -1, *parts.shape[3:])


def instance_norm_row(dims):
    def twin(weights, x):
        axes, shape = tuple(range(2, x.ndim)), (-1, *[1] * dims)
        scaled = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
        return scaled * weights["weight"].reshape(shape) + weights["bias"].reshape(shape)

    name = f"InstanceNorm{dims}d"
    return Layer(name, lambda nn: getattr(nn, name)(3, affine=True), twin, "b 3 n+3" + " 2" * (dims - 1), tolerance=5)


def response_normalised(x):
    sums = np.stack([np.square(x[:, max(at - 1, 0) : at + 2]).sum(1) for at in range(x.shape[1])], 1)
    return x / (2 + 0.5 * sums / 3) ** 0.75


def cubic_resized(x, count):
    """Along the last axis."""
    at = (np.arange(count) + 0.5) * x.shape[-1] / count - 0.5
    sources = np.floor(at)[:, None].astype(int) + np.arange(-1, 3)
    t = abs(at[:, None] - sources)
    weights = np.where(t <= 1, np.polyval([1.25, -2.25, 0, 1], t), np.polyval([-0.75, 3.75, -6, 3], t))
    return (x[..., sources.clip(0, x.shape[-1] - 1)] * weights).sum(-1)


def smoothed(x, count):
    """Along the last axis, by a triangle that is as much wider as the axis shrinks."""
    step = x.shape[-1] / count
    distances = abs(np.arange(x.shape[-1])[:, None] + 0.5 - (np.arange(count) + 0.5) * step)
    weights = np.maximum(0, 1 - distances / max(step, 1))
    return x @ (weights / weights.sum(0))


def on_both_axes(resize, x):
    return resize(resize(x, 5).swapaxes(-1, -2), 2).swapaxes(-1, -2)


def with_signs(loss, x, mask):
    return loss(x, 2 * mask.to(x.dtype) - 1)


def multi_margin(x, ids):
    shortfalls = np.maximum(0, 0.5 - np.take_along_axis(x, ids[:, None], 1) + x) ** 2
    return (shortfalls * (np.arange(x.shape[1]) != ids[:, None])).mean()


def multilabel_margin(x, ids):
    total = 0
    for scores, row in zip(x, ids.tolist(), strict=True):
        targets = row[: [*row, -1].index(-1)]
        total += sum(max(0, 1 - scores[j] + scores[i]) for j in targets for i in range(len(row)) if i not in targets)
    return np.float64(total / x.size)


def distances(a, b):
    return np.linalg.norm(a - b + 1e-6, axis=-1)


def adaptive(weights, x, ids):
    head = log_softmax(x @ weights["head.weight"].T, 1)
    tails = [log_softmax(x @ weights[f"tail.{at}.0.weight"].T @ weights[f"tail.{at}.1.weight"].T, 1) for at in (0, 1)]
    log_probs = np.hstack([head[:, :2], head[:, 2:3] + tails[0], head[:, 3:] + tails[1]])
    chosen = log_probs[np.arange(len(x)), ids]
    return chosen, -chosen.mean(), log_probs, log_probs.argmax(1)


def projected_lstm(weights, x, h, c):
    outputs, h, c = [], h[0], c[0]
    for step in x:
        gates = step @ weights["weight_ih_l0"].T + h @ weights["weight_hh_l0"].T
        admit, forget, candidate, show = np.split(gates + weights["bias_ih_l0"] + weights["bias_hh_l0"], 4, 1)
        c = expit(forget) * c + expit(admit) * np.tanh(candidate)
        outputs.append(h := expit(show) * np.tanh(c) @ weights["weight_hr_l0"].T)
    return np.stack(outputs), h[None], c[None]


def pooled(lib, x):
    F = lib.nn.functional
    return (
        *F.max_pool3d(x, 2, **WINDOW, return_indices=True),
        F.avg_pool3d(x, 2, **WINDOW, count_include_pad=False),
        *F.adaptive_max_pool3d(x, (2, 1, 3), True),
        F.adaptive_avg_pool3d(x, (2, 1, 3)),
    )


def pooled_twin(x):
    sliding, adaptive = images.sliding_windows(x, 2, **WINDOW), images.adaptive_windows(x, (2, 1, 3))
    means = images.avg_pool(x, sliding, False), images.avg_pool(x, adaptive)
    return *images.max_pool(x, sliding), means[0], *images.max_pool(x, adaptive), means[1]


ROWS = [
    Layer(
        "Conv3d",
        lambda nn: nn.Conv3d(2, 4, 2, **WINDOW, dilation=(2, 1, 1), groups=2),
        lambda weights, x: images.conv(x, *weights.values(), **WINDOW, dilation=(2, 1, 1), groups=2),
        VOLUME,
    ),
    Layer(
        "ConvTranspose3d",
        lambda nn: nn.ConvTranspose3d(2, 4, 2, **WINDOW, output_padding=(1, 0, 0), groups=2),
        lambda weights, x: images.conv_transpose(x, *weights.values(), **WINDOW, output_padding=(1, 0, 0), groups=2),
        VOLUME,
    ),
    Row(
        "conv3d and its transpose",
        lambda lib, x, w: (lib.nn.functional.conv3d(x, w), lib.nn.functional.conv_transpose3d(x, w)),
        lambda x, w: (images.conv(x, w), images.conv_transpose(x, w)),
        VOLUME,
        "2 2 3 1 2",
    ),
    Row("pooling volumes", pooled, pooled_twin, VOLUME),
    layer("MaxPool3d", [2], lambda x: images.max_pool(x, images.sliding_windows(x, 2))[0], VOLUME),
    layer("AvgPool3d", [2], lambda x: images.avg_pool(x, images.sliding_windows(x, 2)), VOLUME),
    layer("AdaptiveMaxPool3d", [2], lambda x: images.max_pool(x, images.adaptive_windows(x, 2))[0], VOLUME),
    layer("AdaptiveAvgPool3d", [2], lambda x: images.avg_pool(x, images.adaptive_windows(x, 2)), VOLUME),
    layer("Upsample", [(5, 2, 3), None, "trilinear"], lambda x: images.linear(x, (5, 2, 3)), VOLUME),
    Row(
        "bicubic",
        lambda lib, x: lib.nn.functional.interpolate(x, (2, 5), mode="bicubic"),
        lambda x: on_both_axes(cubic_resized, x),
        IMAGE,
    ),
    Row(
        "antialias",
        lambda lib, x: lib.nn.functional.interpolate(x, (2, 5), mode="bilinear", antialias=True),
        lambda x: on_both_axes(smoothed, x),
        IMAGE,
    ),
    layer("Dropout3d", [0.5], lambda x: x, VOLUME, call=lambda dropout, x: dropout.eval()(x)),
    *(pad_row(kind, 3) for kind in PADS),
    *(pad_row("Circular", dims) for dims in (1, 2)),
    layer("Unfold", [(2, 3), (2, 1), 1, (1, 2)], unfolded, IMAGE),
    layer("Fold", [(4, 4), 2, 1, (0, 1), (1, 2)], folded, "b 8 9"),
    layer("PixelShuffle", [2], shuffled, "... 4*c h w"),
    layer("PixelUnshuffle", [2], unshuffled, "2 c 2*h 2*w"),
    layer("ChannelShuffle", [2], lambda x: x[:, [0, 3, 1, 4, 2, 5]], "b 6 n"),
    *(instance_norm_row(dims) for dims in (1, 2, 3)),
    layer("LocalResponseNorm", [3, 0.5, 0.75, 2], response_normalised, "b c n"),
    layer("Softmin", [-1], lambda x: softmax(-x, -1), "... n"),
    layer("Softmax2d", [], lambda x: softmax(x, 1), IMAGE),
    layer("Hardshrink", [], lambda x: x * (abs(x) > 0.5), "... n"),
    layer("Softshrink", [], lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0), "... n"),
    layer("Tanhshrink", [], lambda x: x - np.tanh(x), "... n", tolerance=5),
    Layer(
        "Bilinear",
        lambda nn: nn.Bilinear(3, 4, 2),
        lambda weights, a, b: np.einsum("...i,oij,...j->...o", a, weights["weight"], b) + weights["bias"],
        "... 3",
        "... 4",
    ),
    Row(
        "pdist",
        lambda lib, x: lib.nn.functional.pdist(x),
        lambda x: np.linalg.norm(x[:, None] - x, axis=2)[np.triu_indices(len(x), 1)],
        "n+1 k",
    ),
    layer(
        "HingeEmbeddingLoss",
        [],
        lambda x, mask: np.where(mask, x, np.maximum(0, 1 - x)).mean(),
        "n",
        Mask("n"),
        call=with_signs,
    ),
    layer(
        "SoftMarginLoss",
        [],
        lambda x, mask: np.logaddexp(0, np.where(mask, -x, x)).mean(),
        "n",
        Mask("n"),
        call=with_signs,
    ),
    layer("MultiLabelSoftMarginLoss", [], lambda x, y: (np.logaddexp(0, x) - x * y).mean(), "n k", Values("n k", 0, 1)),
    layer("MultiMarginLoss", [2, 0.5], multi_margin, "n k", Ids("n", "k")),
    layer("MultiLabelMarginLoss", [], multilabel_margin, "n k", Ids("n k", "k", -1)),
    layer(
        "TripletMarginWithDistanceLoss",
        [],
        lambda a, p, n: np.maximum(0, 1 + distances(a, p) - distances(a, n)).mean(),
        *["n k"] * 3,
    ),
    layer("PoissonNLLLoss", [], lambda x, y: (np.exp(x) - x * y).mean(), "n", Values("n", 0, 4)),
    layer(
        "GaussianNLLLoss",
        [],
        lambda x, y, v: (np.log(v) + (x - y) ** 2 / v).mean() / 2,
        "n k",
        "n k",
        Values("n 1", 0.5, 2),
    ),
    Layer(
        "AdaptiveLogSoftmaxWithLoss",
        lambda nn: nn.AdaptiveLogSoftmaxWithLoss(8, 7, [2, 4], 2),
        adaptive,
        "n+4 8",
        Ids("n+4", "7"),
        call=lambda output, x, ids: (*output(x, ids), output.log_prob(x), output.predict(x)),
    ),
    Layer(
        "LSTM with proj_size",
        lambda nn: nn.LSTM(3, 4, proj_size=2),
        projected_lstm,
        "t b 3",
        "1 b 2",
        "1 b 4",
        call=lambda lstm, x, h, c: lstm(x, (h, c)),
    ),
]
