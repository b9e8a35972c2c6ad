import numpy as np
import pytest

import pydl
from support.checks import assert_matches_twin
from support.layouts import LAYOUTS

pytestmark = pytest.mark.usefixtures("isa")

SINGLE = np.finfo("f4")


def assert_rounds_the_float64_power(base, exponent):
    base, exponent = np.asarray(base, "f4"), np.asarray(exponent, "f4")
    with np.errstate(all="ignore"):
        exact = np.power(base.astype(float), exponent.astype(float))
        expected = exact.astype("f4")
    result = (pydl.from_numpy(base) ** pydl.from_numpy(exponent)).numpy()
    is_normal, is_tiny = np.isfinite(expected) & (abs(exact) > SINGLE.tiny), abs(exact) <= SINGLE.tiny
    np.testing.assert_allclose(result[is_normal], exact[is_normal], rtol=0.55 * SINGLE.eps)
    np.testing.assert_allclose(result[is_tiny], 0, atol=SINGLE.tiny)
    np.testing.assert_array_equal(result[~is_normal & ~is_tiny], expected[~is_normal & ~is_tiny])
    np.testing.assert_array_equal(np.signbit(result[~np.isnan(exact)]), np.signbit(exact[~np.isnan(exact)]))


def test_special_cases():
    sizes = [0, SINGLE.tiny, 1e-20, 0.5, 1 - SINGLE.epsneg, 1, 1 + SINGLE.eps, 1.5, 2, 3, 4, 128, 2**23 - 0.5]
    sizes += [2**23 - 1, 2**23, 2**23 + 1, 2**24 - 1, 2**24, 2**24 + 2, SINGLE.max, np.inf, np.nan]
    values = np.concatenate([sizes, np.negative(sizes)])
    denormals = [SINGLE.smallest_subnormal, -1e-40]
    assert_rounds_the_float64_power(np.append(values, denormals)[:, None], values)


def test_error_over_the_whole_range_of_results(rng):
    any_size = abs(np.frombuffer(rng.bytes(400_000), "f4"))
    bases = np.concatenate([any_size[np.isfinite(any_size)], rng.uniform(0.6, 1.5, 100_000).astype("f4")])
    assert_rounds_the_float64_power(bases, rng.uniform(-140, 140, len(bases)) / np.log2(bases.astype(float)))
    assert_rounds_the_float64_power(-bases, rng.integers(-9, 10, len(bases)))


def test_results_that_fit_are_exact():
    pairs = [(base, power) for base in range(-60, 61) for power in range(25) if abs(base) ** power <= 2**24]
    bases, powers = pydl.tensor(pairs, dtype=pydl.float32).unbind(1)
    assert (bases**powers).tolist() == [base**power for base, power in pairs]
    assert (2 ** pydl.arange(-126.0, 128)).tolist() == [2.0**power for power in range(-126, 128)]
    assert (pydl.arange(60.0) ** 4).pow(0.25).tolist() == list(range(60))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0.5, 2, 3])
def test_exponents_with_their_own_kernels_reach_every_normal_result(dtype, exponent):
    limits = np.finfo(dtype)
    x = np.exp2(np.arange(limits.minexp + 0.1, limits.maxexp, 0.25)).astype(dtype)
    with np.errstate(all="ignore"):
        expected = x**exponent
    result = (pydl.from_numpy(x) ** exponent).numpy()
    np.testing.assert_allclose(result, expected, rtol=2 * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("exponent", [-3, -2, -1.5, 0, 1.5, 1.7, 3, 3.0, 4])
def test_a_number_as_exponent(rng, layout, exponent):
    x = rng.uniform(0.5, 2, (5, 19)) * (rng.choice([-1, 1], (5, 19)) if exponent % 1 == 0 else 1)
    assert_matches_twin(lambda x: x**exponent, lambda x: x**exponent, x, layouts=[layout])


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("shapes", [((), ()), ((0, 3), (1,)), ((), (3, 9)), ((5, 1), (1, 19)), ((301, 283), (283,))])
def test_a_tensor_as_exponent(rng, shapes):
    assert_matches_twin(pydl.pow, np.power, rng.uniform(0.5, 2, shapes[0]), rng.uniform(-2, 2, shapes[1]))


@pytest.mark.parametrize("dtype", [pydl.float32, pydl.float64])
def test_gradients_at_a_base_of_zero(dtype):
    base = pydl.zeros(5, dtype=dtype, requires_grad=True)
    exponent = pydl.tensor([-1, 0, 0.5, 1, 2], dtype=dtype, requires_grad=True)
    (base**exponent).sum().backward()
    assert base.grad.tolist() == [-np.inf, 0, np.inf, 1, 0]
    assert exponent.grad.tolist() == [-np.inf, 0, 0, 0, 0]
    assert [pydl.autograd.grad(base[0] ** power, base)[0][0].item() for power in (0, 1.5, 3, 4)] == [0] * 4
