"""Comparing a pydl function, values and gradients, with its float64 NumPy twin or with another library."""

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
    """Nested sequences of results, flattened."""
    return [item for result in results for item in _as_list(result)] if isinstance(results, list | tuple) else [results]


def _is_float(values):
    return np.asarray(values).dtype.kind == "f"


def _run(lib, function, inputs, layouts, dtype):
    """The outputs, and each float input's gradient of sum(output * seed). Seeds depend only on the outputs' shapes."""

    def tensor(values, layout):
        array = laid_out(values, layout, dtype if _is_float(values) else None)
        return lib.from_numpy(array if lib.__name__ == "pydl" else array.copy())

    leaves = [tensor(values, layouts[index % len(layouts)]) for index, values in enumerate(inputs)]
    floats = [leaf.requires_grad_() for leaf in leaves if leaf.is_floating_point()]
    outputs = _as_list(function(*leaves))
    assert all(isinstance(output, lib.Tensor) for output in outputs)
    assert all(each.device == leaf.device for each in outputs if each.is_floating_point() for leaf in leaves[:1])
    tracked = [(output, seed) for output, seed in zip(outputs, _seeds(outputs), strict=True) if output.requires_grad]
    if tracked:
        ends, seeds = [output for output, _ in tracked], [tensor(seed, layouts[-1]) for _, seed in tracked]
        if layouts[-1] == "contiguous":  # A product's gradient belongs to the engine, so a rule may write to it.
            ends = [(end * seed).sum() for end, seed in zip(ends, seeds, strict=True)]
        lib.autograd.backward(ends, None if layouts[-1] == "contiguous" else seeds)
        if lib is pydl:
            _assert_apart(
                [leaf.grad for leaf in floats if isinstance(leaf.grad, pydl.Tensor)], [*seeds, *outputs, *leaves]
            )
    for leaf, values in zip(leaves, inputs, strict=True):
        np.testing.assert_array_equal(leaf.numpy(force=True), values, "an input was overwritten")
    grads = [lib.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in floats]
    grads = [grad.to_dense() if grad.is_sparse else grad for grad in grads]
    return [output.numpy(force=True) for output in outputs], [grad.numpy(force=True) for grad in grads]


def _assert_apart(grads, others):
    """A rule that wrongly says who owns its result would leave two tensors in one memory."""
    arrays = [each.numpy(force=True) for each in (*grads, *others)]
    for at in range(len(grads)):
        assert not any(np.shares_memory(arrays[at], other) for other in arrays[at + 1 :])


def _seeds(results):
    rng = np.random.default_rng(1)
    return [np.asarray(rng.standard_normal(tuple(np.shape(result)), np.float32)) for result in results]


def _assert_matches_differences(twin, inputs, grads, detached):
    """Each gradient, along a random direction, against a central difference of the twin."""

    def slope(index, direction, step):
        above, below = (
            _as_list(twin(*inputs[:index], inputs[index] + shift * direction, *inputs[index + 1 :]))
            for shift in (step, -step)
        )
        terms = list(zip(above, below, _seeds(above), strict=True))[: len(above) - detached]
        with np.errstate(invalid="ignore"):  # Between equal infinities there is no slope.
            rises = [np.where(up == down, 0, up - down) * seed for up, down, seed in terms if _is_float(up)]
        return sum(rise.sum() for rise in rises) / (2 * step)

    rng = np.random.default_rng(2)
    for index, grad in zip([at for at, values in enumerate(inputs) if _is_float(values)], grads, strict=True):
        direction = rng.standard_normal(grad.shape)
        # The second step is for when the first straddles a kink, such as ReLU's.
        errors = (abs((grad * direction).sum() - slope(index, direction, step)) for step in (1e-6, 1e-8))
        assert any(error <= 1e-6 * (1 + np.linalg.norm(grad)) for error in errors), f"gradient {index}"


def _exact_in_float32(inputs):
    return [np.asarray(each, np.float32).astype(np.float64) if _is_float(each) else np.asarray(each) for each in inputs]


def assert_matches_twin(function, twin, *inputs, layouts=("contiguous",), detached=0, tolerance=1, lib=pydl):
    """In both precisions. Input i gets layouts[i], cycling; the outputs' gradients get the last.

    The float64 gradients are checked numerically, and the float32 ones against those, element by element.
    The last `detached` outputs have no gradient. `tolerance` is a factor on the allowed errors.
    """
    inputs = _exact_in_float32(inputs)
    expected, grads = _as_list(twin(*inputs)), {}
    for dtype in TOLERANCES:
        outputs, grads[dtype] = _run(lib, function, inputs, layouts, dtype)
        for output, result in zip(outputs, expected, strict=True):
            if not _is_float(result):
                assert output.dtype == np.asarray(result).dtype
            elif any(map(_is_float, inputs)):
                assert output.dtype == dtype
            assert_close(output, result, tolerance * TOLERANCES.get(output.dtype.name, 0))
    _assert_matches_differences(twin, inputs, grads["float64"], detached)
    for single, double in zip(grads["float32"], grads["float64"], strict=True):
        assert single.dtype == np.float32
        assert_close(single, double, tolerance * 1e-4)


def assert_matches_peer(function, peer, peer_function, *inputs, layouts=("contiguous",), tolerance=1):
    """The same dtypes, values and gradients as the library `peer` gives, in both precisions."""
    inputs = _exact_in_float32(inputs)
    for dtype in TOLERANCES:
        ours, theirs = _run(pydl, function, inputs, layouts, dtype), _run(peer, peer_function, inputs, layouts, dtype)
        for got, expected in zip([*ours[0], *ours[1]], [*theirs[0], *theirs[1]], strict=True):
            assert got.dtype == expected.dtype
            assert_close(got, expected, tolerance * {"float32": 1e-4, "float64": 1e-9}.get(got.dtype.name, 0))


def _bent(lib, output):
    """asinh has a second derivative, and keeps large outputs from swamping the others."""
    return lib.where(output.isfinite(), output, 0).asinh() if output.requires_grad else output


def _derivatives(lib, function, inputs, layouts, dtype, order):
    """The float inputs' gradients at each order up to `order`, each of the last order's sum(gradient * seed).

    The outputs are first bent, so that even a linear op is handed a gradient that depends on its inputs.
    """

    def tensor(values, layout):
        array = laid_out(values, layout, dtype if _is_float(values) else None)
        return lib.from_numpy(array if lib.__name__ == "pydl" else array.copy())

    leaves = [tensor(values, layouts[index % len(layouts)]) for index, values in enumerate(inputs)]
    floats = [leaf.requires_grad_() for leaf in leaves if leaf.is_floating_point()]
    results, found = [_bent(lib, each) for each in _as_list(function(*leaves))], []
    for level in range(order):
        pairs = [(each, tensor(seed, layouts[-1])) for each, seed in zip(results, _seeds(results), strict=True)]
        pairs = [(each, seed) for each, seed in pairs if each.requires_grad]
        grads = [None] * len(floats)
        if pairs:
            outputs, seeds = zip(*pairs, strict=True)
            grads = lib.autograd.grad(outputs, floats, seeds, create_graph=level < order - 1, allow_unused=True)
        results = [lib.zeros_like(x) if grad is None else grad for grad, x in zip(grads, floats, strict=True)]
        results = [grad.to_dense() if grad.is_sparse else grad for grad in results]
        found.append([grad.numpy(force=True) for grad in results])
    return found


def assert_higher_derivatives_match(function, *inputs, layouts=("contiguous",), tolerance=1, order=2, lib=pydl):
    """The gradients of `order` against differences of those of the order below, and that order's against themselves.

    So the formulas that create_graph runs are compared with the kernels of a plain backward pass.
    """
    inputs = _exact_in_float32(inputs)

    def below(*moved):
        return _derivatives(lib, function, moved, layouts, "float64", order - 1)[-1]

    *_, recorded, highest = _derivatives(lib, function, inputs, layouts, "float64", order)
    for got, expected in zip(recorded, below(*inputs), strict=True):
        assert_close(got, expected, tolerance * 1e-10)
    _assert_matches_differences(below, inputs, highest, 0)
    for single, double in zip(_derivatives(lib, function, inputs, layouts, "float32", order)[-1], highest, strict=True):
        assert single.dtype == np.float32
        assert_close(single, double, tolerance * 1e-3)


def assert_second_derivatives_match_peer(function, peer, peer_function, *inputs, tolerance=1):
    inputs, options = _exact_in_float32(inputs), (["contiguous"], "float64", 2)
    theirs = _derivatives(peer, peer_function, inputs, *options)[-1]
    for got, expected in zip(_derivatives(pydl, function, inputs, *options)[-1], theirs, strict=True):
        assert_close(got, expected, tolerance * 1e-8)
