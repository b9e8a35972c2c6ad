"""Densities against SciPy and PyTorch, draws against the densities, and divergences against draws."""

import copy
import math
import pickle

import numpy as np
import pytest
from scipy import special, stats

import pydl
from pydl import distributions as D
from pydl import errors
from pydl.distributions._gamma import draw_slope
from support.checks import assert_close

DRAWS = 20_000
PEERS_ERROR = 1e-7  # Of PyTorch's trigamma.
LOC, SCALE, CHANCE = np.array([-1.0, 2.0]), np.array([0.5, 3.0]), np.array([0.2, 0.7])
ROWS, MATRIX = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]]), np.array([[2.0, 0.6], [0.6, 1.0]])


def symmetric(matrix):
    return (matrix + matrix.mT) / 2


# How to build each from `distributions` and its parameters; the parameters; and SciPy's twin, where it has one.
CASES = {
    "Normal": (lambda d, *p: d.Normal(*p), (LOC, SCALE), stats.norm(LOC, SCALE)),
    "Laplace": (lambda d, *p: d.Laplace(*p), (LOC, SCALE), stats.laplace(LOC, SCALE)),
    "Cauchy": (lambda d, *p: d.Cauchy(*p), (LOC, SCALE), stats.cauchy(LOC, SCALE)),
    "Gumbel": (lambda d, *p: d.Gumbel(*p), (LOC, SCALE), stats.gumbel_r(LOC, SCALE)),
    "Uniform": (lambda d, low, width: d.Uniform(low, low + width), (LOC, SCALE), stats.uniform(LOC, SCALE)),
    "Exponential": (lambda d, *p: d.Exponential(*p), (SCALE,), stats.expon(scale=1 / SCALE)),
    "LogNormal": (lambda d, *p: d.LogNormal(*p), (LOC, CHANCE), stats.lognorm(CHANCE, scale=np.exp(LOC))),
    "Gamma": (lambda d, *p: d.Gamma(*p), (SCALE, CHANCE), stats.gamma(SCALE, scale=1 / CHANCE)),
    "Chi2": (lambda d, *p: d.Chi2(*p), (SCALE,), stats.chi2(SCALE)),
    "Beta": (lambda d, *p: d.Beta(*p), (SCALE, 4 * CHANCE), stats.beta(SCALE, 4 * CHANCE)),
    "StudentT": (lambda d, *p: d.StudentT(*p), (SCALE + 5, LOC, SCALE), stats.t(SCALE + 5, LOC, SCALE)),
    "Bernoulli": (lambda d, p: d.Bernoulli(p), (CHANCE,), stats.bernoulli(CHANCE)),
    "Bernoulli of logits": (lambda d, x: d.Bernoulli(logits=x), (LOC,), stats.bernoulli(special.expit(LOC))),
    "Binomial": (lambda d, p: d.Binomial(7, p), (CHANCE,), stats.binom(7, CHANCE)),
    "Geometric": (lambda d, p: d.Geometric(p), (CHANCE,), stats.geom(CHANCE, loc=-1)),
    "Poisson": (lambda d, p: d.Poisson(p), (SCALE,), stats.poisson(SCALE)),
    "Categorical": (lambda d, p: d.Categorical(p), (3 * ROWS,), None),
    "Categorical of logits": (lambda d, x: d.Categorical(logits=x), (3 * ROWS,), None),
    "OneHotCategorical": (lambda d, p: d.OneHotCategorical(p), (ROWS,), None),
    "StraightThrough": (lambda d, x: d.OneHotCategoricalStraightThrough(logits=x), (ROWS,), None),
    "Multinomial": (lambda d, p: d.Multinomial(5, p), (ROWS,), None),
    "Dirichlet": (lambda d, p: d.Dirichlet(p), (4 * ROWS,), None),
    "covariance": (lambda d, m, c: d.MultivariateNormal(m, symmetric(c)), (ROWS[:, :2], MATRIX), None),
    "precision": (lambda d, m, c: d.MultivariateNormal(m, None, symmetric(c)), (ROWS[:, :2], MATRIX), None),
    "factor": (lambda d, m, c: d.MultivariateNormal(m, scale_tril=c.tril()), (LOC, np.stack([MATRIX] * 2)), None),
    "Independent": (lambda d, *p: d.Independent(d.Normal(*p), 1), (ROWS, ROWS), None),
    "RelaxedBernoulli": (lambda d, t, p: d.RelaxedBernoulli(t, p), (np.array(0.7), CHANCE), None),
    "RelaxedOneHot": (lambda d, t, p: d.RelaxedOneHotCategorical(t, p), (np.array(0.7), ROWS), None),
    "mixture": (lambda d, w, m: d.MixtureSameFamily(d.Categorical(w), d.Normal(m, 0.5)), (ROWS, 5 * ROWS), None),
    "mixture of vectors": (
        lambda d, w, m: d.MixtureSameFamily(d.Categorical(w), d.Independent(d.Normal(m, 0.5), 1)),
        (ROWS, np.arange(24.0).reshape(2, 3, 4) / 9),
        None,
    ),
    "squashed": (
        lambda d, m, s: d.TransformedDistribution(d.Normal(m, 0.5), [d.TanhTransform(), d.AffineTransform(1.0, -s)]),
        (CHANCE, SCALE),
        None,
    ),
    "widened": (
        lambda d, m, s: d.TransformedDistribution(
            d.Normal(m, 0.5), d.ComposeTransform([d.AffineTransform(0.0, s, event_dim=1), d.SigmoidTransform()])
        ),
        (CHANCE[:1], ROWS),
        None,
    ),
}
MOMENTS = [
    name for name in CASES if name not in ("Cauchy", "squashed", "widened") and name[:7] not in "Categor Relaxed"
]
DIVERGENCES = [
    *((name, name) for name in CASES if CASES[name][2] and name not in ("Cauchy", "Gumbel", "StudentT", "Binomial")),
    *((name, name) for name in ("Categorical", "OneHotCategorical", "Dirichlet", "Independent")),
    *((name, "Normal") for name in ("Beta", "Exponential", "Gamma", "Laplace", "Uniform")),
    ("covariance", "factor"),
]


def built(name, lib=pydl, dtype="float64", moved=False):
    build, arrays, _ = CASES[name]
    if moved:  # So that a Uniform covers its old range.
        arrays = [each - 0.1 if each is LOC else each * 1.1 + 0.1 for each in arrays]
    parameters = [lib.tensor(each.astype(dtype), requires_grad=True) for each in arrays]
    return build(lib.distributions, *parameters), parameters


def assert_mean_is(draws, expected):
    """Within five standard errors."""
    draws = draws.detach().double()
    assert ((draws.mean(0) - expected).abs() <= 5 * draws.std(0) / math.sqrt(len(draws)) + 1e-9).all()


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][2]])
def test_it_is_scipys_distribution(name):
    ours, twin = built(name)[0], CASES[name][2]
    draws = ours.sample((DRAWS,))
    values = draws[:20].numpy()
    assert_close(ours.log_prob(draws[:20]), twin.logpmf(values) if ours.support.is_discrete else twin.logpdf(values))
    for value in values[:5]:
        assert np.abs((draws.numpy() <= value).mean(0) - twin.cdf(value)).max() < 2.5 / math.sqrt(DRAWS)
    if name != "Cauchy":
        assert_close(pydl.stack([ours.mean, ours.variance, ours.stddev]), [twin.mean(), twin.var(), twin.std()])
    if name not in ("Binomial", "Poisson"):
        assert_close(ours.entropy(), twin.entropy())
    if type(ours).cdf is not D.Distribution.cdf:
        assert_close(ours.cdf(draws[:20]), twin.cdf(values))
        assert_close(ours.icdf(pydl.tensor(CHANCE)), twin.ppf(CHANCE))


@pytest.mark.parametrize("name", MOMENTS)
def test_draws_have_the_mean_and_the_variance(name):
    ours = built(name, dtype="float32")[0]
    draws = ours.sample((DRAWS,))
    assert (draws.dtype, draws.requires_grad) == (pydl.float32, False)
    assert_mean_is(draws, ours.mean)
    assert_mean_is((draws - ours.mean).square(), ours.variance)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("Uniform", "squashed")])  # Their ends move.
def test_draws_follow_the_density(name):
    """The mean over draws of p of q(x) / p(x) is 1, and so would not be for draws of anything else."""
    p, q = built(name, moved=True)[0], built(name)[0]
    draws = p.sample((DRAWS,))
    assert_mean_is((q.log_prob(draws) - p.log_prob(draws)).exp(), 1)


@pytest.mark.parametrize("name", [name for name in MOMENTS if built(name)[0].has_rsample])
def test_the_gradient_of_draws_is_that_of_their_mean(name):
    ours, parameters = built(name)
    weights = pydl.rand(ours.mean.shape, dtype=pydl.float64) + 0.5
    expected = pydl.autograd.grad((ours.mean * weights).sum(), parameters, retain_graph=True, allow_unused=True)
    found = pydl.autograd.grad((ours.rsample((DRAWS,)).mean(0) * weights).sum(), parameters)
    for got, exact in zip(found, expected, strict=True):
        pydl.testing.assert_close(got, pydl.zeros_like(got) if exact is None else exact, rtol=0.05, atol=0.06)


@pytest.mark.parametrize("a", [1, 1.7, 9, 99, 101, 1e3, 1e5])
def test_a_gamma_draw_moves_with_its_quantile(a):
    levels = np.array([1e-7, 0.01, 0.5, 0.99, 1 - 1e-7])
    expected = (special.gammaincinv(a * 1.0001, levels) - special.gammaincinv(a * 0.9999, levels)) / (a * 2e-4)
    found = draw_slope(pydl.full((5,), a, dtype=pydl.float64), pydl.tensor(special.gammaincinv(a, levels)))
    np.testing.assert_allclose(found.numpy(), expected, rtol=3e-4 if a > 100 else 1e-5)


@pytest.mark.parametrize(("first", "second"), DIVERGENCES)
def test_a_divergence_is_the_mean_log_ratio(first, second):
    p, q = built(first)[0], built(second, moved=True)[0]
    draws = p.sample((DRAWS,))
    assert_mean_is(p.log_prob(draws) - q.log_prob(draws), D.kl_divergence(p, q))


@pytest.mark.parametrize("name", CASES)
def test_shapes_seeds_and_copies(name):
    ours = built(name)[0]
    wider = ours.expand((4, *ours.batch_shape))
    assert wider.log_prob(ours.sample()).shape == wider.batch_shape
    for sample_shape in (), (0,), [3, 1], pydl.Size([2]):
        draws = wider.sample(sample_shape)
        assert draws.shape == (*sample_shape, 4, *ours.batch_shape, *ours.event_shape)
        assert_close(wider.log_prob(draws), ours.log_prob(draws))
    with pydl.no_grad():
        ours = built(name)[0]
    seeded = [pydl.manual_seed(1) and each.sample((3,)) for each in (ours, pickle.loads(pickle.dumps(copy.copy(ours))))]
    assert seeded[0].equal(seeded[1])
    assert repr(ours).startswith(f"{type(ours).__name__}(")


def outcome(lib, result, parameters):
    grads = lib.autograd.grad(result.sum(), parameters, allow_unused=True) if result.requires_grad else []
    grads = [each for each in grads if each is not None and each.abs().sum() > 1e-9]
    return [each.detach().numpy() for each in (result, *grads)]


@pytest.mark.torch
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(torch, name):
    value = built(name)[0].sample((4,)).numpy()

    def answer(lib, question):
        each, parameters = built(name, lib)
        result = getattr(each, question)
        if callable(result):
            result = result(*[lib.tensor(value)] * (question in ("log_prob", "cdf")))
        return outcome(lib, result, parameters)

    ours, theirs = built(name)[0], built(name, torch)[0]
    for fact in ("batch_shape", "event_shape", "has_rsample"):
        assert getattr(ours, fact) == getattr(theirs, fact)
    assert ours.sample().numpy().dtype == theirs.sample().numpy().dtype
    lacking = set()
    for question in ("log_prob", "cdf", "entropy", "mean", "mode", "variance", "stddev", "enumerate_support"):
        try:
            expected = answer(torch, question)
        except NotImplementedError:
            continue
        try:
            found = answer(pydl, question)
        except errors.UnsupportedError:
            lacking.add(question)
            continue
        for got, each in zip(found, expected, strict=question == "log_prob"):
            assert_close(got, each, PEERS_ERROR)
            if np.isnan(each).any():  # Nor is there a gradient to compare.
                break
    known = {"Multinomial": {"entropy"}, "Binomial": {"entropy", "enumerate_support"}}
    assert lacking == known.get(name, set())


@pytest.mark.torch
@pytest.mark.parametrize(("first", "second"), DIVERGENCES)
def test_divergences_and_their_gradients_are_pytorchs(torch, first, second):
    def answer(lib):
        (p, ours), (q, its) = built(first, lib), built(second, lib, moved=True)
        return outcome(lib, lib.distributions.kl_divergence(p, q), ours + its)

    for got, expected in zip(answer(pydl), answer(torch), strict=True):
        assert_close(got, expected, PEERS_ERROR)


def test_a_masked_class_is_never_drawn_and_gives_no_nan():
    logits = pydl.tensor([0.0, -math.inf, 1.0], requires_grad=True)
    masked, free = D.Categorical(logits=logits), D.Categorical(pydl.ones(3))
    assert set(masked.sample((500,)).tolist()) == {0, 2}
    total = masked.entropy() + D.kl_divergence(masked, free) + D.kl_divergence(masked, masked)
    assert total.item() == pytest.approx(math.log(3))
    assert pydl.autograd.grad(total, logits)[0].tolist() == pytest.approx([0, 0, 0], abs=1e-6)
    assert D.kl_divergence(free, masked) == math.inf
    assert D.Bernoulli(logits=pydl.tensor([-math.inf, math.inf])).log_prob(pydl.tensor([0.0, 1])).tolist() == [0, 0]


@pytest.mark.parametrize("build", [lambda a: D.Gamma(a, 1), lambda a: D.Beta(a, a), D.Dirichlet])
def test_tiny_concentrations_give_draws_inside_the_support(build):
    each = build(concentration := pydl.full((3,), 1e-3, requires_grad=True))
    draws = each.rsample((500,))
    assert each.log_prob(draws).isfinite().all()
    assert pydl.autograd.grad(draws.square().sum(), concentration)[0].isfinite().all()


def test_a_cached_transform_inverts_a_saturated_draw():
    squashed = D.TransformedDistribution(D.Normal(30.0, 1.0), D.TanhTransform(cache_size=1))
    draw = squashed.rsample()
    assert draw == 1
    assert 40 < squashed.log_prob(draw) < 70


def test_a_lazy_parameter_keeps_its_gradient_though_first_read_without_one():
    each = D.Categorical(logits=pydl.zeros(2, requires_grad=True))
    with pydl.no_grad():
        each.sample()
    assert each.probs.requires_grad


def test_a_subclass_inherits_a_divergence_until_it_registers_its_own():
    class Mine(D.Normal):
        pass

    assert D.kl_divergence(Mine(0, 1), D.Normal(2, 1)) == 2
    D.register_kl(Mine, D.Distribution)(lambda p, q: pydl.tensor(7.0))
    assert D.kl_divergence(Mine(0, 1), D.Normal(2, 1)) == 7


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: D.Normal(0, 0), "Normal: `scale` must be above 0"),
        (lambda: D.Normal(math.nan, 1), "`loc` must be free of NaN"),
        (lambda: D.Normal([0], 1), "tensors or numbers, not list"),
        (lambda: D.Normal(0, 1).log_prob(0.5), "`value` must be a Tensor"),
        (lambda: D.Normal(pydl.zeros(2), 1).log_prob(pydl.zeros(3)), r"`value` has shape \(3,\)"),
        (lambda: D.Uniform(1, 1), "`low` must be below"),
        (lambda: D.Categorical(), "either `probs` or `logits`"),
        (lambda: D.Categorical(pydl.zeros(2)), "`probs` must be rows"),
        (lambda: D.Categorical(pydl.ones(2)).log_prob(pydl.tensor(2)), "whole numbers from 0 to 1"),
        (lambda: D.Categorical(pydl.ones(2)).rsample(), "Categorical has no `rsample`"),
        (lambda: D.Geometric(0.0), "`probs` must be above 0"),
        (lambda: D.Independent(D.Normal(0, 1), 1), "from 0 to 0"),
        (lambda: D.MultivariateNormal(pydl.zeros(2), -pydl.eye(2)), "positive eigenvalues"),
        (lambda: D.MultivariateNormal(pydl.zeros(2), pydl.eye(3)), "`covariance_matrix` has"),
        (lambda: D.kl_divergence(D.Cauchy(0, 1), D.Normal(0, 1)), "no formula"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pydl.PydlError, match=message):
        mistake()


def test_the_checks_can_be_turned_off():
    assert D.Uniform(0, 1, validate_args=False).log_prob(pydl.tensor(2.0)) == -math.inf
