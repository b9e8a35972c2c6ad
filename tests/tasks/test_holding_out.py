"""Validation and calibration on sets with equal texts, with few texts, and with labels that are not found."""

import json

import numpy as np
import pytest

import pydl
from pydl.tasks._text import holding_out
from pydl.tasks._text.linear import calibration
from pydl.tasks._text.linear.tfidf import TermSettings, Vectorizer, inverse_frequencies
from pydl.tasks._text.texts import tokenised
from support.texts import tagged


def train(data, folder, **options):
    return pydl.tasks.train_text(data, folder, progress=False, **options)


def metrics(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])


def texts_of(data):
    return tokenised(pydl.io.read_examples(data))


@pytest.mark.parametrize("size", [300, 3000])
def test_equal_texts_are_held_out_together(size):
    data = [(f"w{each} x{each % 7}", "ab"[each % 2]) for each in range(size)]
    data += [*((text.upper(), label) for text, label in data[::2]), *data[::3], *[("common", "a")] * size]
    texts, names = texts_of(data), np.array([text.lower() for text, _ in data])
    folds, sample = holding_out.folds(texts, 0), holding_out.held_out_rows(texts, 0, True)
    for held in (*folds, sample):
        assert set(names[held]) & set(np.delete(names, held)) == {"common"}
        assert (names[held] == "common").mean() == pytest.approx(size / len(data), abs=0.15)
    assert len(set(np.concatenate(folds))) == sum(map(len, folds)) >= min(len(data), 1000)
    assert len(sample) == pytest.approx(max(len(data) // 20, min(len(data) // 10, 200)), abs=2)


def test_the_order_of_words_tells_texts_apart():
    data = [(f"w{first} w{second}", "a") for first in range(10) for second in range(10)]
    assert [len(held) for held in holding_out.folds(texts_of(data), 0)] == [10] * 10


@pytest.mark.parametrize("options", [{}, {"model": "bag", "epochs": 2}], ids=["linear", "bag"])
def test_texts_that_come_twice_do_not_flatter_validation(tmp_path, rng, options):
    """The labels are random, so any accuracy above a half is from memory."""
    data = [(" ".join(f"w{each}" for each in rng.integers(9999, size=5)), "ab"[rng.integers(2)]) for _ in range(900)]
    train(data * 2, tmp_path, **options)
    assert metrics(tmp_path)["valid_accuracy"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(("labels", "each"), [(20, 2), (7, 5), (3, 30), (600, 3)])
def test_a_fold_takes_the_same_share_of_every_label(labels, each):
    texts = texts_of([(f"w{row}", f"l{row % labels}") for row in range(labels * each)])
    shares = [np.bincount(held % labels, minlength=labels) for held in holding_out.folds(texts, 0)]
    assert np.unique(shares).tolist() == [max(each // 10, 1)]


def test_two_texts_a_label_validate_as_they_test(tmp_path, rng):
    def examples(each):
        return [(" ".join([chr(0x4E00 + label), *rng.choice([*"abcdefghijkl"], 6)]), f"l{label}") for label in each]

    accuracy = train(examples([*range(20)] * 2), tmp_path).evaluate(examples([*range(20)] * 20))["accuracy"]
    assert metrics(tmp_path)["valid_accuracy"] == pytest.approx(accuracy, abs=0.25)
    assert accuracy > 0.5


def test_a_set_too_small_to_validate_keeps_the_prior(tmp_path, caplog):
    data = [("it purrs", ["cat", "pet"]), ("it barks", ["dog", "pet"])]
    data += [("it roars", ["lion", "wild"]), ("it howls", ["wolf", "wild"])]
    answers = train(data * 9, tmp_path).predict([text for text, _ in data], threshold="auto")
    assert [sorted(dict(row)) for row in answers] == [sorted(labels) for _, labels in data]
    assert "valid_accuracy" not in metrics(tmp_path)
    assert "the probabilities are not calibrated" in caplog.text


def test_a_few_new_texts_give_no_validation_figure(tmp_path, caplog):
    train(tagged(300, 5), tmp_path / "old")
    train(tagged(25, 5, 1), tmp_path / "new", init=tmp_path / "old")
    assert metrics(tmp_path / "new").keys() == {"epoch", "loss"}
    assert "the old calibration is kept" in caplog.text


def test_a_few_validation_texts_are_only_reported_on(tmp_path):
    data, valid = tagged(500, 12, noise=0.3), tagged(3, 12, 1, noise=0.3)
    plain, given = train(data, tmp_path / "plain"), train(data, tmp_path / "given", valid=valid)
    assert given.evaluate(data) == plain.evaluate(data)
    assert given.predict(["t1x"], k=3) == plain.predict(["t1x"], k=3)
    row = metrics(tmp_path / "given")
    assert (row["valid_examples"], row["valid_accuracy"]) == (3, given.evaluate(valid)["accuracy"])


def test_a_few_validation_texts_choose_no_threshold_for_a_network(tmp_path):
    data = tagged(300, 12)
    model = train(data, tmp_path, model="bag", valid=[("t1x", ["l1"])])
    best = max(model.evaluate(data, threshold=each / 20)["micro_f1"] for each in range(1, 20))
    assert model.evaluate(data)["micro_f1"] >= best


def test_a_label_that_is_not_found_lowers_the_confidence():
    """With two candidates, the first of which is right in 60% of the texts, the likeliest chance is 0.6."""
    logits, is_right = np.tile([2.0, 0.0], (5000, 1)), np.tile(np.eye(3, 2, dtype=bool)[[0, 0, 0, 1, 2]], (1000, 1))
    assert calibration.fitted(logits, is_right, True)(logits)[0, 0] == pytest.approx(0.6, abs=0.005)


def test_a_held_out_text_loses_the_terms_that_only_it_has():
    texts, settings = texts_of([("a b", "x"), ("b c", "x"), ("b c d d", "x")]), TermSettings(1, 4, 4, 0, 1, 1, 0, 0)
    hashes, counts = settings.terms(texts).counted(1)
    vectorizer = Vectorizer(settings, hashes, inverse_frequencies(counts, 3))
    found, expected = vectorizer.held_out(texts.only(slice(2, 3)), counts), vectorizer(texts.only(slice(1, 2)))
    np.testing.assert_equal(found.arrays(), expected.arrays())
