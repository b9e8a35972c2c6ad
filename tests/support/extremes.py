"""Long sums, huge values, masked logits and poisoned padding: checks that hold on every device."""

import numpy as np

import pydl
from pydl import inf, nan
from pydl.nn import functional as F
from reference import images
from support.checks import as_array, assert_close

POISONS = (-1e9, 3e38, inf, nan)


def with_gradients(function, arrays, device, dtype=pydl.float32, seed=None):
    """The result and each float input's gradient, as arrays. `seed` is the result's gradient, by default 0.7."""
    tensors = [pydl.tensor(each, device=device) for each in arrays]
    tensors = [each.to(dtype).requires_grad_() if each.is_floating_point() else each for each in tensors]
    result = function(*tensors)
    result.backward(pydl.full_like(result, 0.7) if seed is None else pydl.tensor(seed, device=device).to(dtype))
    return [as_array(result), *(as_array(each.grad) for each in tensors if each.requires_grad)]


def assert_windows_are_sealed(rng, device, batch, groups, inputs, outputs, size, kernel, *geometry):
    """In each pass of a convolution, whatever does not read a poisoned element keeps its very bits."""
    x = rng.standard_normal((batch, groups * inputs, *size))
    w = rng.standard_normal((groups * outputs, inputs, *kernel))

    def convolve(x, w):
        return F.conv2d(x, w, None, *geometry, groups)

    def passes(x, seed):
        return with_gradients(convolve, (x, w), device, seed=seed)

    def marks(shape):
        marked = np.zeros(shape, bool)
        marked.flat[[0, rng.integers(marked.size), -1]] = True
        return marked

    in_x = marks(x.shape)
    reach_of_x = images.conv(in_x * 1.0, np.ones_like(w), None, *geometry, groups) > 0
    seed, in_seed = rng.standard_normal(reach_of_x.shape), marks(reach_of_x.shape)
    counts = with_gradients(convolve, (in_x * 1.0, np.ones_like(w)), "cpu", pydl.float64, np.ones_like(seed))
    reach_of_seed = with_gradients(convolve, (x, np.ones_like(w)), "cpu", pydl.float64, in_seed * 1.0)[1] > 0
    clean, reaches = passes(x, seed), (reach_of_x, reach_of_seed, counts[2] > 0)
    for poison in POISONS:
        out, _, w_grad = passes(np.where(in_x, poison, x), seed)
        x_grad = passes(x, np.where(in_seed, poison, seed))[1]
        for got, expected, reach in zip((out, x_grad, w_grad), clean, reaches, strict=True):
            np.testing.assert_array_equal(got[~reach], expected[~reach])
            assert (got[reach] != expected[reach]).all()


def assert_hidden_keys_are_sealed(rng, device, masking, queries, keys, tolerance=0):
    """The last keys are poisoned, and so are the queries that may see them. No other query or key notices."""
    q, k, v, seed = (rng.standard_normal((2, length, 9)) for length in (queries, keys, keys, queries))
    late_queries, late_keys = np.arange(queries) >= queries // 2, np.arange(keys) >= queries // 2
    visible = late_queries[:, None] == late_keys
    mask = {"causal": None, "bool": visible, "float": np.where(visible, 0, -inf)}[masking]
    mask = None if mask is None else pydl.tensor(mask, device=device)

    def run(q, k, v, seed):
        return with_gradients(
            lambda *each: F.scaled_dot_product_attention(*each, mask, is_causal=mask is None),
            (q, k, v),
            device,
            seed=seed,
        )

    clean = run(q, k, v, seed)
    for poison in POISONS:
        for at, late in enumerate((late_queries, late_keys, late_keys, late_queries)):
            arrays = [q, k, v, seed]
            arrays[at] = np.where(late[:, None], poison, arrays[at])
            found = run(*arrays)
            # Under a causal mask the late queries see the early keys, so only those keys' gradients may change.
            for got, expected in list(zip(found, clean, strict=True))[: 2 if mask is None else 4]:
                assert_close(got[:, : queries // 2], expected[:, : queries // 2], tolerance)
            if np.isnan(poison):
                assert np.isnan(found[1 if at == 3 else 0][:, late_queries]).all()


def _sevens(*shape):
    return np.full(shape, 0.7, np.float32)


def _alternating(n):
    return _sevens(1, n, 2) * (np.arange(n) % 2)[:, None]


def long_sums(n):
    """Functions with their inputs. Equal terms are the worst: they all round the same way."""
    ids = np.zeros(n, np.int64)
    return {
        "column sums": (lambda x: x.sum(0), _sevens(n, 2)),
        "column means": (lambda x: x.mean(0), _sevens(n, 2)),
        "column norms": (lambda x: x.norm(dim=0), _sevens(n, 2)),
        "variance": (lambda x: x.var(1), _alternating(n)),
        "a broadcast factor": (pydl.mul, _sevens(n, 2), _sevens(2)),
        "a bag": (lambda w, i: F.embedding_bag(i[None], w), _sevens(2, 3), ids),
        "a long window": (lambda x: F.avg_pool1d(x, n // 2), _sevens(1, 1, n)),
        "a tall window": (lambda x: F.adaptive_avg_pool2d(x, 2), _sevens(1, 1, n // 2, 2)),
    }


def long_sums_for_the_cpu(n):
    """A GPU leaves these to cuBLAS or to atomic additions."""
    ids = np.zeros(n, np.int64)
    return {
        "dot": (pydl.dot, _sevens(n), _sevens(n)),
        "a thin product": (pydl.matmul, _sevens(3, n), _sevens(n, 2)),
        "a stack of products": (lambda a, b: a @ b.mT, _sevens(5, 2, n // 4), _sevens(5, 1, n // 4)),
        "linear": (F.linear, _sevens(n, 3), _sevens(2, 3), _sevens(2)),
        "a convolution of one long row": (F.conv2d, _sevens(1, 1, 1, n), _sevens(1, 1, 1, 2)),
        "attention to many keys": (
            lambda k: F.scaled_dot_product_attention(k.new_ones(1, 1, 2), k, k),
            _alternating(n),
        ),
        "embedding": (lambda w, i: F.embedding(i, w), _sevens(2, 3), ids),
        "sparse embedding": (lambda w, i: F.embedding(i, w, sparse=True), _sevens(2, 3), ids),
        "maxima of bags": (lambda w, i: F.embedding_bag(i[:, None], w, mode="max"), _sevens(2, 3), ids),
        "indexing": (lambda w, i: w[i], _sevens(5), ids),
        "indexing two axes": (lambda w, i: w[i, i], _sevens(2, 3), ids),
        "gather": (lambda w, i: w.gather(0, i), _sevens(5), ids),
        "index_add": (lambda w, v, i: w.index_add(0, i, v), _sevens(5), _sevens(n), ids),
    }


def assert_as_in_float64(device, function, *arrays, seed=None):
    """Relative to each result's largest element, however small. The table checks float64 against twins."""
    expected = with_gradients(function, arrays, "cpu", pydl.float64, seed)
    for got, wanted in zip(with_gradients(function, arrays, device, seed=seed), expected, strict=True):
        np.testing.assert_allclose(got, wanted, 0, 3e-5 * np.abs(wanted).max() + 2e-38, equal_nan=False)


def _standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def _unit(x, p=2):
    return x / np.linalg.norm(x, p, 2, True)


# Functions of (6, 4, 37), with their twins. No result is larger than a few times the largest input.
BOUNDED = {
    "layer_norm": (lambda x: F.layer_norm(x, (37,)), lambda x: _standardised(x, 2)),
    "rms_norm": (lambda x: F.rms_norm(x, (37,)), lambda x: _unit(x) * 37**0.5),
    "group_norm": (lambda x: F.group_norm(x, 1), lambda x: _standardised(x, (1, 2))),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), lambda x: _standardised(x, (0, 2))),
    "batch_norm of vectors": (
        lambda x: F.batch_norm(x.flatten(1), None, None, training=True).view(x.shape),
        lambda x: _standardised(x, 0),
    ),
    "mean": (lambda x: x.abs().mean(2), lambda x: abs(x).mean(2)),
    "std of rows": (lambda x: x.std(2), lambda x: x.std(2, ddof=1)),
    "std of columns": (lambda x: x.std((0, 1)), lambda x: x.std((0, 1), ddof=1)),
    "norm of rows": (lambda x: (x / 8).norm(dim=2), lambda x: np.linalg.norm(x / 8, axis=2)),
    "norm of columns": (lambda x: (x / 8).norm(dim=0), lambda x: np.linalg.norm(x / 8, axis=0)),
    "norm of order 7": (lambda x: (x / 8).norm(7, 2), lambda x: np.linalg.norm(x / 8, 7, 2)),
    "norm of order -3": (lambda x: x.norm(-3, 2), lambda x: np.linalg.norm(x, -3, 2)),
    "normalize": (lambda x: F.normalize(x, dim=2), _unit),
    "normalize of order 1": (lambda x: F.normalize(x, 1, 2), lambda x: _unit(x, 1)),
}
COSINES = {
    "cosine_similarity": (lambda x: F.cosine_similarity(x[0], x[1]), lambda x: _unit(x)[:2].prod(0).sum(1)),
    "cosine_embedding_loss": (
        lambda x: F.cosine_embedding_loss(x[0], x[1], x.new_ones(4), reduction="none"),
        lambda x: 1 - _unit(x)[:2].prod(0).sum(1),
    ),
}
SPREADS_AND_MEANS = [(1e11, 0), (1e19, 0), (1e30, 0), (7e37, 0), (1, 1e6), (1e25, -1e30)]
HUGE = [(name, *each) for name in BOUNDED for each in SPREADS_AND_MEANS]
HUGE += [(name, *each) for name in COSINES for each in SPREADS_AND_MEANS if not each[1]]


def huge_values(rng, spread, mean):
    return (rng.standard_normal((6, 4, 37)).clip(-3, 3) * spread + mean).astype(np.float32)


def assert_right_when_huge(rng, device, name, spread, mean):
    (function, twin), x = (BOUNDED | COSINES)[name], huge_values(rng, spread, mean)
    expected = twin(x.astype(float))
    assert_close(function(pydl.tensor(x, device=device)), expected)
    assert_as_in_float64(device, function, x, seed=rng.standard_normal(expected.shape))


def assert_cells_normalise_huge_inputs(device, kind):
    layer, x = kind(3, 21, layer_norm=True), pydl.randn(4, 2, 3)
    expected = layer.double()(x.double() * 1e4)[0]  # Large enough that epsilon no longer counts.
    for scale in (1e19, 1e37):
        assert_close(layer.float().to(device)(x.to(device) * scale)[0], expected, 1e-4)


def _bce(target, **options):
    def loss(x):
        tensors = {name: x.new_tensor(values) for name, values in options.items()}
        return F.binary_cross_entropy_with_logits(x, x.new_tensor(target), reduction="none", **tensors)

    return loss


def _smoothed_beside_an_ignored_row(x):
    return F.cross_entropy(x, pydl.tensor([0, -100], device=x.device), label_smoothing=0.5)


_LOG2, _HALVES, _MASKED = np.log(2), [[0.5, 0.5, 0]], [[0, 0, -inf]]
# A loss, its input, its value and its gradient.
INFINITE_LOGITS = {
    "bce, right": (_bce([0, 1]), [-inf, inf], [0, 0], [0, 0]),
    "bce, wrong": (_bce([1, 0, 0.5]), [-inf, inf, inf], [inf, inf, inf], [-1, 1, 0.5]),
    "bce with pos_weight": (_bce([0, 1, 1], pos_weight=[2]), [-inf, inf, -inf], [0, 0, inf], [0, 0, -2]),
    "bce with no weight": (_bce([1, 0], weight=[0, 0]), [-inf, inf], [0, 0], [0, 0]),
    "bce of a NaN with no weight": (_bce([0], weight=[0]), [nan], [nan], [nan]),
    "probabilities as targets": (lambda x: F.cross_entropy(x, x.new_tensor(_HALVES)), _MASKED, _LOG2, [[0, 0, 0]]),
    "a class of no weight": (
        lambda x: F.cross_entropy(x, x.new_tensor([0]).long(), x.new_tensor([1, 1, 0]), label_smoothing=0.3),
        _MASKED,
        0.9 * _LOG2,
        [[-0.35, 0.35, 0]],
    ),
    "a wholly masked row": (_smoothed_beside_an_ignored_row, [[0, 0], [-inf, -inf]], _LOG2, [[-0.25, 0.25], [0, 0]]),
    "a wholly masked column": (
        lambda x: x.log_softmax(0)[0, 0],
        [[0, -inf], [0, -inf]],
        -_LOG2,
        [[0.5, 0], [-0.5, 0]],
    ),
    "kl_div": (
        lambda x: F.kl_div(x.log_softmax(1), x.new_tensor([[1, 0, 0]]), reduction="sum"),
        _MASKED,
        _LOG2,
        [[-0.5, 0.5, 0]],
    ),
    "kl_div of logarithms": (
        lambda x: F.kl_div(x.log_softmax(1), x.new_tensor([[0, -inf, -inf]]), reduction="sum", log_target=True),
        _MASKED,
        _LOG2,
        [[-0.5, 0.5, 0]],
    ),
    "kl_div from a masked teacher": (
        lambda x: F.kl_div(x.new_tensor(_MASKED).log_softmax(1), x.softmax(1), reduction="sum"),
        _MASKED,
        0,
        [[0, 0, 0]],
    ),
    "logaddexp": (lambda x: x[0].logaddexp(x[1]), [-inf, -inf], -inf, [0.5, 0.5]),
}


def assert_right_with_infinite_logits(device, name):
    loss, x, value, gradient = INFINITE_LOGITS[name]
    found = with_gradients(loss, [np.array(x, float)], device, seed=np.ones(np.shape(value)))
    np.testing.assert_allclose(found[0], value, 1e-6, 1e-7)
    np.testing.assert_allclose(found[1], gradient, 1e-6, 1e-7)
