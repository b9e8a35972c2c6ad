"""Matrices of 8-bit codes, and products with them, in float64."""

import numpy as np


def steps_of(codes, scales, column_scales, centres, *_):
    """(rows, columns): each code less its zero."""
    i, j = np.ogrid[: len(scales), : len(centres)]
    panel = codes.shape[2]
    return codes[i // panel, j // 4, i % panel, j % 4] - 128.0


def matrix(codes, scales, column_scales, centres, exact_columns, exact):
    steps = steps_of(codes, scales, column_scales, centres)
    weights = (scales[:, None] != 0) * (scales[:, None] * steps * column_scales + centres)
    return weights + exact.T @ (exact_columns[:, None] == np.arange(len(centres)))


def rounded(x, has_dot_products):
    """`x` as the kernels round it; and the step of each input that is so near a tie that float32 may go either way."""
    block, width = 32 if has_dot_products else 16, x.shape[1]
    blocks = np.pad(x.astype(np.float64), ((0, 0), (0, -width % block))).reshape(len(x), -(-width // block), block)
    if has_dot_products:
        steps = np.abs(blocks).max(2, keepdims=True) / 127
    else:
        halves = [blocks[..., np.arange(block) % 4 // 2 == half] for half in (0, 1)]
        steps = np.max([(sign * half).clip(0).sum(2, keepdims=True) for half in halves for sign in (1, -1)], 0) / 124
    units = blocks / np.maximum(steps, 1e-300)
    results = np.rint(units) * steps, (np.abs(units % 1 - 0.5) < 1e-4) * steps
    return [each.reshape(len(x), blocks.shape[1] * block)[:, :width] for each in results]


def product(x, stored, bias, has_dot_products):
    """x W' + bias, and the error that is allowed in each result."""
    (_, scales, column_scales, centres, exact_columns, exact), steps = stored, steps_of(*stored)
    inputs, doubts = rounded(x.astype(np.float64) * column_scales, has_dot_products)
    result = inputs @ steps.T * scales + np.outer(x.astype(np.float64) @ centres, scales != 0) + bias
    sizes = np.outer(np.abs(inputs).sum(1), 255 * scales) + (np.abs(x) @ np.abs(centres))[:, None] + np.abs(bias)
    result, sizes = result + x[:, exact_columns] @ exact, sizes + np.abs(x[:, exact_columns]) @ np.abs(exact)
    return result, 1e-6 * sizes + doubts @ np.abs(steps.T) * scales
