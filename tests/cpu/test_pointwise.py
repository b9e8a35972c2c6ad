import operator

import numpy as np
import pytest
from scipy import special

import pydl
from pydl.nn import functional as F
from reference import activations
from support.checks import assert_close, assert_matches_twin
from support.layouts import LAYOUTS, laid_out

pytestmark = pytest.mark.usefixtures("isa")

SHAPES = [(), (0,), (3, 0, 2), (1,), (17,), (5, 3, 7), (301, 283)]
UNARY = {
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": activations.sigmoid,
    "relu": activations.relu,
}
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv]


def away_from_zero(rng, shape):
    return rng.uniform(0.2, 3, shape) * rng.choice([-1, 1], shape)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", UNARY)
def test_unary(rng, name, layout):
    for shape in SHAPES:
        x = away_from_zero(rng, shape)
        x = abs(x) if name in ("sqrt", "log") else x
        assert_matches_twin(getattr(pydl, name), UNARY[name], x, layouts=[layout])


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", BINARY)
def test_binary_with_broadcasting(rng, function, layout):
    broadcasts = [((5, 19), (19,)), ((5, 1), (1, 19)), ((), (3, 9)), ((4, 1, 9), (3, 1)), ((0, 3), (1,))]
    for shapes in [*zip(SHAPES, SHAPES, strict=True), *broadcasts, ((301, 283), (301, 1))]:
        inputs = [away_from_zero(rng, shape) for shape in shapes]
        assert_matches_twin(function, function, *inputs, layouts=["contiguous", layout])
        assert_matches_twin(function, function, *inputs[::-1], layouts=[layout])


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid"])
def test_relative_error_over_the_whole_range(name):
    tiny = np.geomspace(1e-30, 1, 20_000)
    x = np.concatenate([np.linspace(-87, 88.7, 200_001), tiny, -tiny]).astype(np.float32)
    np.testing.assert_allclose(getattr(pydl, name)(pydl.from_numpy(x)).numpy(), UNARY[name](x.astype(float)), rtol=5e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["log", "sin", "cos"])
def test_error_on_every_kind_of_float(rng, name, dtype):
    """Random bits reach every exponent. Near a multiple of pi / 2, the angle's reduction cancels almost everything."""
    tiny = np.finfo(dtype).smallest_subnormal
    odd = [0, -0.0, 1, np.inf, -np.inf, np.nan, tiny, -tiny, 77 * tiny, 2**20, 2**20 + 1]
    parts = np.frombuffer(rng.bytes(400_000), dtype), np.arange(0, 700_000, 13) * np.pi / 2, rng.normal(1, 3, 50_000)
    with np.errstate(all="ignore"):
        x = np.concatenate([odd, *parts]).astype(dtype)
        expected = getattr(np, name)(x.astype(float))
    result = getattr(pydl, name)(pydl.from_numpy(x)).numpy()
    np.testing.assert_allclose(result, expected, rtol=2 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(result[:2].view("u1"), expected[:2].astype(dtype).view("u1"))


def test_the_error_of_erf(rng):
    sizes = np.concatenate([[0, 1, np.inf, np.nan], np.geomspace(1.2e-38, 1e38, 5000), rng.uniform(0, 5, 200_000)])
    x = np.concatenate([sizes, -sizes]).astype("f4")
    result = pydl.erf(pydl.from_numpy(x)).numpy()
    np.testing.assert_allclose(result, special.erf(x.astype(float)), rtol=2 * np.finfo("f4").eps)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(x))


@pytest.mark.parametrize("dtype", [pydl.float32, pydl.float64])
@pytest.mark.parametrize(
    ("function", "corners", "values", "slopes"),
    [
        (F.relu6, [0, 6], [0, 0, 6, 6], [0, 0, 0, 0]),
        (F.hardtanh, [-1, 1], [-1, -1, 1, 1], [0, 0, 0, 0]),
        (lambda x: F.hardtanh(x, 0.5, 2), [0.5, 2], [0.5, 0.5, 2, 2], [0, 0, 0, 0]),
        (lambda x: x.clamp(0.5, 2), [0.5, 2], [0.5, 0.5, 2, 2], [0, 1, 1, 0]),
        (lambda x: x.clamp(min=0.5), [0.5, 2], [0.5, 0.5, 2, np.inf], [0, 1, 1, 1]),
        (lambda x: F.threshold(x, 0.5, -7), [0.5, 2], [-7, -7, 2, np.inf], [0, 0, 1, 1]),
        (F.hardsigmoid, [-3, 3], [0, 0, 1, 1], [0, 0, 0, 0]),
        (F.hardswish, [-3, 3], [0, 0, 3, np.inf], [0, 0, 1, 1]),
    ],
)
def test_hard_activations_at_and_beyond_their_corners(dtype, function, corners, values, slopes):
    x = pydl.tensor([-1e30, *corners, np.inf, np.nan], dtype=dtype, requires_grad=True)
    result = function(x)
    result.backward(pydl.ones_like(result))
    np.testing.assert_array_equal(result.detach(), [*values, np.nan])
    assert x.grad[:4].tolist() == slopes


@pytest.mark.parametrize("dtype", [pydl.float32, pydl.float64])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("exp", [0, 0, 1, np.inf, np.inf, np.nan]),
        ("tanh", [-1, -1, 0, 1, 1, np.nan]),
        ("sigmoid", [0, 0, 0.5, 1, 1, np.nan]),
        ("relu", [0, 0, 0, 1024, np.inf, np.nan]),
        ("sqrt", [np.nan, np.nan, 0, 32, np.inf, np.nan]),
    ],
)
def test_extreme_values(name, expected, dtype):
    x = pydl.tensor([-np.inf, -1024, 0, 1024, np.inf, np.nan], dtype=dtype)
    np.testing.assert_array_equal(getattr(pydl, name)(x).numpy(), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_update_in_place_writes_only_its_own_elements(rng, layout):
    values, row = rng.standard_normal((7, 19), np.float32), rng.standard_normal(19, np.float32)
    target = laid_out(values, layout)
    poison = np.isnan(target.base).sum()
    pydl.from_numpy(target).add_(pydl.from_numpy(row))
    np.testing.assert_array_equal(target, values + row)
    assert np.isnan(target.base).sum() == poison


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradient_norm(rng, layout, dtype):
    for shape in SHAPES:
        grad = laid_out(rng.standard_normal(shape), layout, dtype)
        parameter = pydl.from_numpy(np.zeros(shape, dtype))
        parameter.grad = pydl.from_numpy(grad)
        assert_close(pydl.nn.utils.clip_grad_norm_(parameter, np.inf), np.sqrt((grad.astype(float) ** 2).sum()))


def seeded_dropout(x, p=0.3):
    pydl.manual_seed(5)
    return F.dropout(x, p)


def twin_mask(shape, p=0.3):
    """The documented hash of (seed, position), in NumPy's wrapping integers."""

    def scramble(x):
        x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
        return x ^ (x >> 16)

    high, low = divmod(int(np.random.PCG64(5).random_raw()), 2**32)
    draws = scramble(scramble(np.arange(int(np.prod(shape)), dtype=np.uint32) ^ np.uint32(low)) + np.uint32(high))
    return (draws >= int(p * 2**32)).reshape(shape)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dropout_mask_depends_on_seed_and_position_alone(rng, layout):
    for shape in SHAPES:
        x = rng.standard_normal(shape)
        assert_matches_twin(seeded_dropout, lambda x: x * twin_mask(x.shape) / 0.7, x, layouts=[layout])


def test_dropout_drops_independently_at_its_rate():
    first, second = (F.dropout(pydl.ones(1000, 1000), 0.3).numpy() == 0 for _ in range(2))
    assert first.mean() == pytest.approx(0.3, abs=0.002)
    for both in (first & second, first[1:] & first[:-1], first[:, 1:] & first[:, :-1]):
        assert both.mean() == pytest.approx(0.09, abs=0.002)


def test_dropout_at_its_limits():
    x = pydl.ones(100)
    assert F.dropout(x, 1.0).equal(pydl.zeros(100))
    assert F.dropout(x, 0.0).equal(x)
    assert F.dropout(x, 0.9, training=False).equal(x)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weight", [-0.5, 0.3, 0.8])
def test_lerp_by_a_number(rng, layout, weight):
    for shapes in [*zip(SHAPES, SHAPES, strict=True), ((5, 1), (1, 19)), ((), (3, 9)), ((301, 283), (283,))]:
        inputs = [rng.standard_normal(shape) for shape in shapes]
        assert_matches_twin(
            lambda a, b: a.lerp(b, weight), lambda a, b: a + weight * (b - a), *inputs, layouts=[layout]
        )


def test_lerp_is_exact_at_both_ends(rng):
    a, b = pydl.from_numpy(rng.standard_normal((2, 100), np.float32) * np.float32([[1e6], [1e-6]]))
    assert (a.lerp(b, 0).tolist(), a.lerp(b, 1).tolist()) == (a.tolist(), b.tolist())


def test_a_bound_is_rounded_to_the_tensors_dtype():
    x = pydl.tensor([0.1, 0.7], requires_grad=True)  # In float32, one is above its decimal and one below.
    result = x.clamp(0.7, 1e300) + x.clamp(max=0.1)
    result.sum().backward()
    assert x.grad.tolist() == [1, 1]
