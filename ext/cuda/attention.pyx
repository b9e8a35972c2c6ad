"""Attention, as batched products around one kernel for the masked softmax. Backward computes the weights again."""
import cupy

from pydl._core.cuda import pointwise
from pydl._core.cuda._runtime.launcher import load, per_element, per_row
from pydl._core.cuda.memory import empty
from pydl._core.cuda.stacks import matmul

KERNELS = load("attention")


cdef tuple grid_of(weights):
    """The grid, and the kernels' `rows` and `keys`."""
    rows, keys = weights.size // weights.shape[-1], weights.shape[-1]
    return per_row(rows, keys), rows, keys


cdef object weights_of(query, key, bias, scale, bint is_causal):
    weights = matmul(query, key.swapaxes(-1, -2))
    bias = None if bias is None else cupy.broadcast_to(bias, weights.shape)
    KERNELS.weigh(*grid_of(weights), query.shape[-2], weights, bias, float(scale), is_causal)
    return weights


cdef object dropped(weights, dropout, seed):
    return pointwise.dropout(weights, dropout, seed) if dropout else weights


cdef object blended(weights, values, bint is_masked):
    """weights @ values, in which what a mask hides adds nothing even if it is not finite."""
    out = matmul(weights, values)
    if is_masked:
        KERNELS.skip_zeros(per_element(out.size), out.size, *weights.shape[-2:], out.shape[-1], out, weights, values)
    return out


def forward(query, key, value, bias, scale, is_causal, dropout, seed, with_weights):
    weights = dropped(weights_of(query, key, bias, scale, is_causal), dropout, seed)
    return blended(weights, value, is_causal or bias is not None), weights if with_weights else None


def backward(query, key, value, bias, scale, is_causal, dropout, seed, out_grad, weights_grad, for_bias):
    weights, grads = weights_of(query, key, bias, scale, is_causal), matmul(out_grad, value.swapaxes(-1, -2))
    if weights_grad is not None:
        pointwise.update("add", grads, weights_grad)
    grads, bias_grad = dropped(grads, dropout, seed), empty(weights.shape, weights.dtype) if for_bias else None
    KERNELS.unweigh(*grid_of(weights), grads, weights, bias_grad, float(scale))
    is_masked = is_causal or bias is not None
    value_grad = blended(dropped(weights, dropout, seed).swapaxes(-1, -2), out_grad, is_masked)
    return blended(grads, key, is_masked), blended(grads.swapaxes(-1, -2), query, is_masked), value_grad, bias_grad
