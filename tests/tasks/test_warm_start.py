"""`--init`: a trained network goes on with new texts and labels."""

from pathlib import Path

import numpy as np
import pytest

from pydl.errors import ArgumentError, PydlError
from pydl.io import TextLayout
from pydl.tasks import load, train_text
from pydl.tasks._text.warm_start import WarmStart

STORED = Path(__file__).parents[1] / "stored"
OLD = [(f"the {word}", label) for label in "abcde" for word in (f"{label}one", f"{label}two")] * 8
NEW = [(f"the {label}one", label) for label in "yabcdez"] * 10
QUICK = {"progress": False, "epochs": 6, "batch_size": 8}


@pytest.mark.parametrize(("model", "softmax"), [("bag", "full"), ("bag", "tree"), ("cnn", "full"), ("lstm", "tree")])
def test_it_keeps_the_old_and_learns_the_new(tmp_path, model, softmax):
    old = train_text(OLD, tmp_path / "old", model=model, softmax=softmax, hidden=16, lr=0.03, **QUICK)
    start, texts = WarmStart(old), ["the atwo", "unheard eone"]
    before = old.predict(texts, 5)
    # New words and labels leave the odds between the old labels as they were.
    grown = load(tmp_path / "old")
    grown._features = start.features(type(old._features)(np.array([7, 8], np.uint64), old._features.longest), 99)
    grown.model, grown._labels = start.network(old._settings, len(grown._features), 7), [*"abcdeyz"]
    for row, expected in zip(grown.predict(texts, 7), before, strict=True):
        total = sum(chance for label, chance in row if label < "y")
        assert {label: p / total for label, p in row if label < "y"} == pytest.approx(dict(expected), rel=1e-3)

    train_text(NEW, tmp_path / "new", init=tmp_path / "old", lr=0.03, **QUICK | {"epochs": 15})
    new = load(tmp_path / "new")
    assert (new.labels, type(new.model)) == ([*"abcdeyz"], type(old.model))
    assert new.evaluate(NEW)["accuracy"] == 1
    assert new.evaluate(OLD)["accuracy"] > 0.6  # The most that the new texts alone could give.
    assert load(tmp_path / "old").predict(texts, 5) == before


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
        ("text-2-linear", {}, "cannot be gone on from"),
        ("text-2-bag", {"model": "linear"}, "`model` is 'linear', but"),
        ("text-2-bag", {"model": "cnn"}, "`model` is 'cnn', but"),
        ("text-1-cnn", {"model": "bag"}, "`model` is 'bag', but"),
        ("text-2-bag", {"hidden": 77}, "`hidden` is 77, but"),
    ],
)
def test_refusals(tmp_path, name, options, message):
    with pytest.raises(ArgumentError, match=message):
        train_text(NEW, tmp_path, init=STORED / f"{name}.safetensors", **options)
