"""The CRF beyond its rows in the table: decoding, marginals, and scores of any size."""

import numpy as np
import pytest

import pydl
from pydl import errors, nn
from reference.sequences import crf, path_score, path_scores
from support.checks import assert_close


def random_crf(rng, tags, spread=1, dtype="float64", **options):
    layer = nn.CRF(tags, dtype=getattr(pydl, dtype), **options)
    weights = {
        name: (spread * rng.standard_normal(each.shape)).astype(dtype) for name, each in layer.named_parameters()
    }
    layer.load_state_dict({name: pydl.tensor(weight) for name, weight in weights.items()})
    return layer, {name: weight.astype(float) for name, weight in weights.items()}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("spread", [1, 30, 1000])
def test_against_every_path(isa, rng, spread, dtype):
    """With the larger spreads, the exponentials of the scores underflow."""
    layer, weights = random_crf(rng, 3, spread, dtype)
    values, lengths = (spread * rng.standard_normal((5, 4, 3))).astype(dtype), [5, 1, 0, 4]
    values[4, 1:], tags = np.nan, np.where(np.arange(5)[:, None] < lengths, rng.integers(0, 3, (5, 4)), -100)
    likelihoods, best, marginals, pairs = np.zeros(4), [[]] * 4, np.zeros((5, 4, 3)), np.zeros((3, 3))
    for n in np.flatnonzero(lengths):
        scores, own = path_scores(weights, values[: lengths[n], n].astype(float)), tuple(tags[: lengths[n], n])
        total = np.logaddexp.reduce(list(scores.values()))
        likelihoods[n], best[n] = scores[own] - total, list(max(scores, key=scores.get))
        for path, score in scores.items():
            marginals[range(len(path)), n, path] += np.exp(score - total)
            np.add.at(pairs, (list(path[:-1]), list(path[1:])), np.exp(score - total) - (path == own))

    emissions = pydl.tensor(values, requires_grad=True)
    losses = layer.loss(emissions, pydl.tensor(tags), pydl.tensor(lengths), reduction="none")
    losses.sum().backward()
    assert_close(losses, -likelihoods)
    assert layer.decode(emissions, lengths) == best
    assert_close(layer.marginals(emissions, lengths), marginals)
    assert_close(emissions.grad, marginals - (tags[:, :, None] == np.arange(3)))
    assert_close(layer.transitions.grad, pairs)


@pytest.mark.parametrize("tags", [1, 8, 17, 50, 161])
def test_any_number_of_tags(isa, threads, rng, tags):
    layer, weights = random_crf(rng, tags, dtype="float32", batch_first=True)
    values, path = rng.standard_normal((6, 9, tags), "float32"), rng.integers(0, tags, (6, 9))
    emissions = pydl.tensor(values)
    assert_close(
        layer(emissions, pydl.tensor(path)), [crf(weights, *pair) for pair in zip(values, path, strict=True)], 1e-4
    )
    assert_close(layer.marginals(emissions).sum(2), np.ones((6, 9)))
    best = weights["start_transitions"] + values[0, 0]
    for emitted in values[0, 1:]:
        best = (best[:, None] + weights["transitions"]).max(0) + emitted
    found = path_score(weights, values[0], layer.decode(emissions)[0])
    assert found == pytest.approx((best + weights["end_transitions"]).max())


def test_a_long_sequence_keeps_its_precision(rng):
    layer, _ = random_crf(rng, 5)
    emissions = pydl.tensor(100 + 3 * rng.standard_normal((20_000, 5), "float32"))
    (path,), marginals = layer.decode(emissions.double()), layer.marginals(emissions.double())
    loss = layer.loss(emissions.double(), pydl.tensor(path))
    assert_close(layer.float().loss(emissions, pydl.tensor(path)), loss, 1e-4)
    assert_close(layer.marginals(emissions), marginals, 1e-4)


def test_forbidden_paths(rng):
    """Only 0, 1, 0, 1, ... is left, and it must end with 1."""
    allowed = pydl.tensor([[0, 1, 0], [1, 0, 1], [1, 0, 0]]).bool()
    layer, emissions = random_crf(rng, 2, allowed=allowed)[0], pydl.tensor(50 * rng.standard_normal((4, 2)))
    assert layer.decode(emissions) == [[0, 1, 0, 1]]
    assert_close(layer.marginals(emissions), np.eye(2)[[0, 1, 0, 1]])
    assert layer(emissions, pydl.tensor([0, 1, 0, 0]), [2, 2]).tolist() == [pytest.approx(0), -np.inf]
    assert layer(emissions[:3], pydl.tensor([0, 1, 0])).tolist() == [-np.inf]
    assert list(layer.state_dict()) == ["transitions", "start_transitions", "end_transitions"]


@pytest.mark.parametrize(
    ("shape", "tags", "lengths", "error", "message"),
    [
        ((4, 2, 5), (4, 2), None, errors.ShapeError, r"must be \(steps, batch, 3\) or \(tokens, 3\)"),
        ((4, 2, 3), (2, 4), None, errors.ShapeError, r"`tags` has shape \(2, 4\)"),
        ((4, 2, 3), (4, 2), [2] * 4, errors.ShapeError, "4 entries, but the input has 2 sequences"),
        ((4, 2, 3), (4, 2), [5, 1], errors.ArgumentError, "`lengths` holds 5"),
        ((4, 3), (4,), [2, 1], errors.ShapeError, "4 tokens, but `lengths` add up to 3"),
        ((4, 3), (4,), None, errors.IndexRangeError, "`tags` holds 3"),
    ],
)
def test_mistakes(shape, tags, lengths, error, message):
    with pytest.raises(error, match=f"CRF: .*{message}"):
        nn.CRF(3).loss(pydl.zeros(shape), pydl.full(tags, 3), lengths)
