"""Normalisation of (batch, channels, size). A block takes one set of elements that share their moments."""
from pydl._core.cuda._runtime.launcher import load, per_element, per_row
from pydl._core.cuda.memory import contiguous, empty

KERNELS = load("norm")


cdef tuple plan(kind, groups, x):
    """The grid, and the kernels' `sets`, `shape` and `is_centred`."""
    batch, channels, size = (*x.shape, 1)[:3]
    if kind == "batch":
        sets, runs, run_length, groups = channels, batch, size, channels
    else:
        groups = groups if kind == "group" else 1
        sets, runs, run_length = batch * groups, 1, channels // groups * size
    return per_row(sets, runs * run_length), sets, (runs, run_length, groups, size), kind != "rms"


def forward(kind, groups, x, weight, bias, epsilon, moments):
    grid, sets, shape, is_centred = plan(kind, groups, x)
    out, is_constant = empty(x.shape, x.dtype), moments is not None
    moments = moments if is_constant else empty((sets, 2), "float64")
    KERNELS.forward(grid, sets, shape, is_centred, out, contiguous(x), weight, bias, epsilon, moments, is_constant)
    return out, moments


def backward(kind, groups, x, weight, epsilon, moments, has_constant_moments, grad, for_x):
    out, products = empty(x.shape, x.dtype) if for_x else None, empty(x.shape, x.dtype)
    KERNELS.backward(
        *plan(kind, groups, x), out, products, contiguous(x), contiguous(grad), weight, epsilon, moments,
        has_constant_moments,
    )
    axes = (0, 2)[:x.ndim - 1]
    return out, products.sum(axes), grad.sum(axes)


def update_running(mean, variance, moments, momentum, correction):
    KERNELS.update_running(per_element(len(mean)), mean, variance, moments, momentum, correction)
