"""Normalisation. A large epsilon keeps sets of two or three nearly equal values well conditioned."""

import numpy as np

from reference import norm
from table import Layer, Row

EPS = 0.1


def given_moments(lib, x, weight, bias):
    steps = lib.arange(x.shape[1]).to(x)
    return lib.nn.functional.batch_norm(x, steps / 4, steps + 1, weight, bias)


def after_two_batches(module, x):
    module(x.detach())
    return module(2 * x + 1), module.running_mean, module.running_var, module.num_batches_tracked


def moments_after_two_batches(start_share, first_share, second_share):
    def twin(w, x):
        axes = (0, *range(2, x.ndim))
        mean, variance = x.mean(axes), x.var(axes, ddof=1)
        return (
            norm.batch_norm(2 * x + 1, **w, eps=EPS),
            first_share * mean + second_share * (2 * mean + 1),
            start_share + first_share * variance + second_share * 4 * variance,
            np.int64(2),
        )

    return twin


ROWS = [
    Row(
        "layer_norm",
        lambda lib, x, w, b: lib.nn.functional.layer_norm(x, w.shape, w, b, EPS),
        lambda x, w, b: norm.layer_norm(x, w, b, 2, EPS),
        *("... m n", "m n", "m n"),
    ),
    Row(
        "layer_norm with a bias alone",
        lambda lib, x, b: lib.nn.functional.layer_norm(x, b.shape, bias=b),
        lambda x, b: norm.layer_norm(x, 1, b),
        *("... n+4", "n+4"),
    ),
    Row(
        "rms_norm",
        lambda lib, x, w: lib.nn.functional.rms_norm(x, w.shape, w, EPS),
        lambda x, w: norm.rms_norm(x, w, 2, EPS),
        *("... m n", "m n"),
    ),
    Row(
        "group_norm",
        lambda lib, x, w, b: lib.nn.functional.group_norm(x, 2, w, b, EPS),
        lambda x, w, b: norm.group_norm(x, 2, w, b, EPS),
        *("n 2*c+2 ...", "2*c+2", "2*c+2"),
    ),
    Row(
        "batch_norm",
        lambda lib, x, w, b: lib.nn.functional.batch_norm(x, None, None, w, b, True, eps=EPS),
        lambda x, w, b: norm.batch_norm(x, w, b, EPS),
        *("n+1 c ...", "c", "c"),
    ),
    Row(
        "batch_norm with given moments",
        given_moments,
        lambda x, w, b: norm.batch_norm_with(np.arange(len(w)) / 4, np.arange(len(w)) + 1, x, w, b),
        *("n c ...", "c", "c"),
    ),
    Layer("LayerNorm", lambda nn: nn.LayerNorm(7), lambda w, x: norm.layer_norm(x, **w), "... 7"),
    Layer(
        "LayerNorm without bias",
        lambda nn: nn.LayerNorm([2, 3], bias=False),
        lambda w, x: norm.layer_norm(x, **w, dimensions=2),
        "... 2 3",
    ),
    Layer("RMSNorm", lambda nn: nn.RMSNorm(7), lambda w, x: norm.rms_norm(x, **w, eps=2.0**-52), "... 7"),
    Layer("GroupNorm", lambda nn: nn.GroupNorm(2, 8), lambda w, x: norm.group_norm(x, 2, **w), "n 8 ..."),
    Layer(
        "BatchNorm1d",
        lambda nn: nn.BatchNorm1d(3, EPS, 0.25),
        moments_after_two_batches(0.75**2, 0.75 * 0.25, 0.25),
        "n+1 3",
        call=after_two_batches,
        detached=3,
    ),
    Layer(
        "BatchNorm1d in evaluation",
        lambda nn: nn.BatchNorm1d(3).eval(),
        lambda w, x: norm.batch_norm_with(0, 1, x, **w),
        "n 3",
    ),
    Layer(
        "BatchNorm2d with a plain average",
        lambda nn: nn.BatchNorm2d(3, EPS, None),
        moments_after_two_batches(0, 0.5, 0.5),
        "n+1 3 h w",
        call=after_two_batches,
        detached=3,
    ),
    Layer(
        "SyncBatchNorm",
        lambda nn: nn.SyncBatchNorm(2, EPS, track_running_stats=False),
        lambda w, x: norm.batch_norm(x, **w, eps=EPS),
        "n+1 2 l",
    ),
    Layer(
        "BatchNorm3d without state",
        lambda nn: nn.BatchNorm3d(2, EPS, affine=False, track_running_stats=False).eval(),
        lambda w, x: norm.batch_norm(x, eps=EPS),
        "n 2 2 h w",
    ),
]
