"""Comparing a pydl function, values and gradients, with its float64 NumPy twin."""

import numpy as np

import pydl
from support.layouts import laid_out

TOLERANCES = {"float32": 2e-5, "float64": 1e-11}


def as_array(value):
    if isinstance(value, pydl.SparseRows):
        value = value.to_dense()
    return value.numpy(force=True) if isinstance(value, pydl.Tensor) else np.asarray(value)


def assert_close(got, expected, tolerance=None):
    """Equal shapes, and errors small beside the largest expected value. The default suits `got`'s precision."""
    got, expected = as_array(got), as_array(expected)
    assert got.shape == expected.shape
    tolerance = TOLERANCES.get(got.dtype.name, 0) if tolerance is None else tolerance
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * max(scale, 0.01))


def _as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def _run(function, inputs, seeds, layouts, dtype):
    """The outputs, and the gradients of sum(output * seed)."""
    leaves = [
        pydl.from_numpy(laid_out(values, layouts[index % len(layouts)], dtype)).requires_grad_()
        for index, values in enumerate(inputs)
    ]
    outputs = _as_list(function(*leaves))
    pydl.autograd.backward(outputs, [pydl.from_numpy(laid_out(seed, layouts[-1], dtype)) for seed in seeds])
    for leaf, values in zip(leaves, inputs, strict=True):
        np.testing.assert_array_equal(as_array(leaf), values, "an input was overwritten")
    return outputs, [np.zeros(leaf.shape, dtype) if leaf.grad is None else as_array(leaf.grad) for leaf in leaves]


def _assert_matches_differences(twin, inputs, seeds, grads, rng):
    """Each gradient, along a random direction, against a central difference of the twin."""

    def slope(index, direction, step):
        above, below = (
            _as_list(twin(*inputs[:index], inputs[index] + shift * direction, *inputs[index + 1 :]))
            for shift in (step, -step)
        )
        return sum(((up - down) * seed).sum() for up, down, seed in zip(above, below, seeds, strict=True)) / (2 * step)

    for index, grad in enumerate(grads):
        direction = rng.standard_normal(grad.shape)
        # The second step is for when the first straddles a kink, such as ReLU's.
        errors = (abs((grad * direction).sum() - slope(index, direction, step)) for step in (1e-6, 1e-8))
        assert any(error <= 1e-6 * (1 + np.linalg.norm(grad)) for error in errors), f"gradient {index}"


def assert_matches_twin(function, twin, *inputs, layouts=("contiguous",)):
    """In both precisions. Input i gets layouts[i], cycling; the outputs' gradients get the last.

    The float64 gradients are checked numerically, and the float32 ones against those, element by element.
    """
    rng = np.random.default_rng(1)
    inputs = [np.asarray(values, np.float32).astype(np.float64) for values in inputs]
    expected = _as_list(twin(*inputs))
    seeds = [rng.standard_normal(np.shape(result), np.float32) for result in expected]
    grads = {}
    for dtype in TOLERANCES:
        outputs, grads[dtype] = _run(function, inputs, seeds, layouts, dtype)
        for output, result in zip(outputs, expected, strict=True):
            assert as_array(output).dtype == dtype
            assert_close(output, result)
    _assert_matches_differences(twin, inputs, seeds, grads["float64"], rng)
    for single, double in zip(grads["float32"], grads["float64"], strict=True):
        assert single.dtype == np.float32
        assert_close(single, double, 1e-4)
