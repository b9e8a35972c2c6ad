"""`--init`: a trained classifier goes on with new texts and labels."""

from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl.errors import ArgumentError, PydlError
from pydl.io import TextLayout
from pydl.tasks import load, train_text
from pydl.tasks._text.texts import Features
from pydl.tasks._text.warm_start import grown_network
from reference.linear import dense_weights
from support.texts import tagged

STORED = Path(__file__).parents[1] / "stored"
OLD = [(f"the {word}", label) for label in "abcde" for word in (f"{label}one", f"{label}two")] * 8
NEW = [(f"the {label}one", label) for label in "yabcdez"] * 10
QUICK = {"progress": False, "epochs": 6, "batch_size": 8}


@pytest.mark.parametrize(("model", "softmax"), [("bag", "full"), ("bag", "tree"), ("cnn", "full"), ("lstm", "tree")])
def test_it_keeps_the_old_and_learns_the_new(tmp_path, model, softmax):
    old = train_text(OLD, tmp_path / "old", model=model, softmax=softmax, hidden=16, lr=0.03, **QUICK)
    texts = ["the atwo", "unheard eone"]
    before = old.predict(texts, 5)
    # New words and labels leave the odds between the old labels as they were.
    grown = load(tmp_path / "old")
    grown._features = Features(np.append(old._features.hashes, np.array([7, 8], np.uint64)), old._features.longest)
    grown.model, grown._labels = grown_network(old, old._settings, len(grown._features), 7), [*"abcdeyz"]
    for row, expected in zip(grown.predict(texts, 7), before, strict=True):
        total = sum(chance for label, chance in row if label < "y")
        assert {label: p / total for label, p in row if label < "y"} == pytest.approx(dict(expected), rel=1e-3)

    train_text(NEW, tmp_path / "new", init=tmp_path / "old", lr=0.03, **QUICK | {"epochs": 15})
    new = load(tmp_path / "new")
    assert (new.labels, type(new.model)) == ([*"abcdeyz"], type(old.model))
    assert new.evaluate(NEW)["accuracy"] == 1
    assert new.evaluate(OLD)["accuracy"] > 0.6  # The most that the new texts alone could give.
    assert load(tmp_path / "old").predict(texts, 5) == before


def renamed(examples):
    """With other labels, and other words for them."""
    return [(text.replace("t", "q"), [f"new {label}" for label in labels]) for text, labels in examples]


@pytest.mark.parametrize(
    ("before", "added", "most"), [(2, 1, 1), (2, 3, 2), (20, 20, 1), (20, 20, 3), (100, 100, 1), (300, 100, 3)]
)
def test_a_linear_model_keeps_labels_that_the_new_texts_lack(tmp_path, before, added, most):
    """Two labels have naive Bayes weights, and 100 + 100 outgrow one node."""
    old = train_text(tagged(2000, before, most=most), tmp_path / "old", progress=False)
    train_text(renamed(tagged(1000, added, 1, most)), tmp_path / "new", init=tmp_path / "old", progress=False)
    new, tests = load(tmp_path / "new"), tagged(300, before, 2, most)
    assert new.labels[: len(old.labels)] == old.labels
    assert new.evaluate(tests)["accuracy"] > old.evaluate(tests)["accuracy"] - 0.05 > 0.85
    assert new.evaluate(renamed(tagged(300, added, 2, most)))["accuracy"] > 0.9
    assert ("threshold" in new.evaluate(tests)) == (most > 1)


def test_a_label_keeps_its_weights_through_runs_that_lack_it(tmp_path):
    data = tagged(900, 10, noise=0.3)
    old, rest = train_text(data[:300], tmp_path / "0", progress=False), [e for e in data[300:] if "l0" not in e[1]]
    for number in (1, 2, 3):
        train_text(rest[number::3], tmp_path / str(number), init=tmp_path / str(number - 1), progress=False)
    first, last = (pydl.load(tmp_path / f"{number}/model.safetensors")["trees"][0] for number in (0, 3))

    def weights(tree):
        terms = np.repeat(np.arange(len(tree["bounds"]) - 1), np.diff(tree["bounds"]))
        return dense_weights(terms, tree["weights"], tree["scales"], len(last["bounds"]))

    assert (weights(first) != weights(last)).any(0).tolist() == [label != "l0" for label in old.labels]


def test_a_linear_model_learns_new_words_for_its_labels(tmp_path):
    old = train_text(OLD, tmp_path / "old", progress=False)
    data = [("the xylophone", "c"), ("the quartz", "e")] * 3
    new = train_text(data, tmp_path / "new", init=tmp_path / "old", progress=False)
    assert (new.labels, new.evaluate(data)["accuracy"], new.evaluate(OLD)["accuracy"]) == (old.labels, 1, 1)
    assert old.evaluate(data)["accuracy"] < 1


@pytest.mark.parametrize("data", [[("t1x", "l1")], [("t1x zebra", ["l1", "z"])] * 5])
def test_a_few_new_texts_leave_the_threshold_as_it_was(tmp_path, data):
    old, tests = train_text(tagged(1000, 20, noise=0.2), tmp_path / "old", progress=False), tagged(500, 20, 1)
    new = train_text(data, tmp_path, init=tmp_path / "old", progress=False)
    before, after = old.evaluate(tests), new.evaluate(tests)
    assert after["threshold"] == before["threshold"]
    assert after["micro_f1"] > before["micro_f1"] - 0.05


def test_a_linear_run_keeps_to_its_start(tmp_path):
    for folder in ("run", "run", "again"):
        train_text(NEW, tmp_path / folder, init=STORED / "text-2-linear.safetensors", progress=False)
    assert (tmp_path / "run/model.safetensors").read_bytes() == (tmp_path / "again/model.safetensors").read_bytes()
    for init in (None, tmp_path / "again"):
        with pytest.raises(PydlError, match="already holds a model"):
            train_text(NEW, tmp_path / "run", init=init, progress=False)


@pytest.mark.parametrize("model", ["linear", "bag"])
def test_a_run_cannot_go_on_into_its_own_start(tmp_path, model):
    train_text(OLD, tmp_path / "run", model=model, progress=False)
    for init in ("run", "run/model.safetensors", "run/../run"):
        with pytest.raises(ArgumentError, match=r"`out` must be another folder\.$"):
            train_text(NEW, tmp_path / "run", init=tmp_path / init, progress=False)


def test_a_third_label_keeps_what_naive_bayes_learnt(tmp_path, rng):
    leanings = rng.normal(size=600)
    words = (600 * rng.random((4000, 12)) ** 2).astype(int)
    data = [(" ".join(chr(0x4E00 + each) for each in row), "ab"[int(leanings[row].sum() > 0)]) for row in words]
    old, added = train_text(data[:3000], tmp_path / "old", progress=False), [(f"soup {n}", "c") for n in range(5)]
    new = train_text(added, tmp_path / "new", init=tmp_path / "old", progress=False)
    assert pydl.load(tmp_path / "old/model.safetensors")["terms"]["repeat_weight"] == 0
    assert new.evaluate(data[3000:])["accuracy"] > old.evaluate(data[3000:])["accuracy"] - 0.015
    assert new.evaluate(added)["accuracy"] == 1


def test_a_run_keeps_to_its_start(tmp_path):
    first = train_text(NEW, tmp_path / "run", init=STORED / "text-1-bag.safetensors", **QUICK)
    again = train_text(NEW, tmp_path / "run", init=STORED / "text-1-bag.safetensors", **QUICK)
    assert (again.predict(["the zone"]), again._version) == (first.predict(["the zone"]), 1)
    for init in (None, tmp_path / "run"):
        with pytest.raises(PydlError, match="run"):
            train_text(NEW, tmp_path / "run", init=init, **QUICK)


@pytest.mark.parametrize(("match", "expected"), [(None, ["no", "yes"]), ("exact", ["no", "yes", "Yes"])])
def test_labels_are_matched_as_they_were(tmp_path, match, expected):
    train_text([("a", "yes"), ("b", "no")], tmp_path / "old", layout=TextLayout(label_match=match), **QUICK)
    new = train_text([("a", "Yes"), ("b", "no")], tmp_path / "new", init=tmp_path / "old", **QUICK)
    assert new.labels == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lm-1", {}, "needs a text classifier"),
        ("text-2-linear", {"model": "bag"}, "`model` is 'bag', but"),
        ("text-2-linear", {"ngrams": 7}, "`ngrams` is 7, but"),
        ("text-2-linear", {"hidden": 4}, "`hidden` is for a network"),
        ("text-2-bag", {"model": "linear"}, "`model` is 'linear', but"),
        ("text-2-bag", {"model": "cnn"}, "`model` is 'cnn', but"),
        ("text-1-cnn", {"model": "bag"}, "`model` is 'bag', but"),
        ("text-2-bag", {"hidden": 77}, "`hidden` is 77, but"),
    ],
)
def test_refusals(tmp_path, name, options, message):
    with pytest.raises(ArgumentError, match=message):
        train_text(NEW, tmp_path, init=STORED / f"{name}.safetensors", **options)
