"""The default classifier, the linear one, from texts to answers."""

import copy
import json
import pickle

import numpy as np
import pytest

import pydl
from pydl.errors import ArgumentError, FileAccessError, FileFormatError, MissingFileError
from pydl.io._locks import locked
from pydl.tasks._text.linear import calibration, steps, trees
from reference import linear as reference
from support.texts import tagged


def train(data, folder, **options):
    return pydl.tasks.train_text(data, folder, **{"progress": False} | options)


def metrics(folder):
    return json.loads((folder / "metrics.jsonl").read_text())


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    train(tagged(2000, 300), folder := tmp_path_factory.mktemp("forest"))
    return folder


@pytest.mark.parametrize(("labels", "most"), [(2, 1), (2, 2), (20, 1), (20, 3), (300, 1), (300, 3)])
def test_it_learns_and_answers_as_its_file_says(tmp_path, labels, most):
    model, new = train(tagged(1500, labels, most=most), tmp_path), tagged(200, labels, 1, most)
    assert model.evaluate(new)["accuracy"] > 0.9
    contents, texts = pydl.load(tmp_path / "model.safetensors"), [text for text, _ in new[:3]] + ["", "unheard"]
    assert contents["calibration"]["is_exclusive"] == (most == 1)
    assert pydl.tasks.load(tmp_path).predict(texts, k=3) == model.predict(texts, k=3)
    for text, found in zip(texts, model.predict(texts, k=3), strict=True):
        expected = dict(zip(model.labels, reference.probabilities(contents, text.split()), strict=True))
        assert [chance for _, chance in found] == pytest.approx(sorted(expected.values())[::-1][:3], rel=1e-3)
        assert dict(found) == pytest.approx({label: expected[label] for label, _ in found}, rel=1e-3)


def test_a_deep_tree(tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "LEAF_SIZE", 8)
    monkeypatch.setattr(trees, "FAN_OUT_BITS", 2)
    model = train(tagged(2000, 200), tmp_path)
    assert pydl.load(tmp_path / "model.safetensors")["trees"][0]["levels"].tolist() == [4, 16, 32, len(model.labels)]
    assert model.evaluate(tagged(200, 200, 1))["accuracy"] > 0.9


def test_the_bytes_depend_on_the_seed_alone(tmp_path, forest, threads, monkeypatch):
    monkeypatch.setattr(trees, "PAIRS_AT_ONCE", 1500)
    for seed in (0, 1):
        train(tagged(2000, 300), tmp_path / str(seed), seed=seed)
        files = [(folder / "model.safetensors").read_bytes() for folder in (forest, tmp_path / str(seed))]
        assert (files[0] == files[1]) == (seed == 0)


@pytest.mark.parametrize(
    ("error", "is_damaged"), [(KeyboardInterrupt, False), (MemoryError, False), (MemoryError, True)]
)
def test_a_broken_run_goes_on(tmp_path, forest, monkeypatch, error, is_damaged):
    """Its 6 models have 3 trees. Like a kill, an error leaves only what was saved before it."""
    calls, solve = [], trees.solve

    def failing(*arguments, **options):
        calls.append(None)
        if len(calls) == 10:
            raise error
        return solve(*arguments, **options)

    monkeypatch.setattr(trees, "solve", failing)
    monkeypatch.setattr(steps, "CHECKPOINT_SECONDS", 0 if error is MemoryError else 1e9)
    with pytest.raises(error):
        train(tagged(2000, 300), tmp_path)
    with pytest.raises(FileAccessError, match="an unfinished run"):
        train(tagged(2000, 300), tmp_path, seed=1)
    with pytest.raises(MissingFileError, match=r"its run is unfinished.*the same command"):
        pydl.tasks.load(tmp_path)
    if is_damaged:  # The first model's clusters come before this, its first tree.
        (tmp_path / "linear-steps-1.safetensors").write_bytes(b"damaged")
    train(tagged(2000, 300), tmp_path)
    assert len(calls) == 18 + 1 + is_damaged
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {
        each.name: each.read_bytes() for each in forest.iterdir()
    }


def test_an_answer_depends_on_no_other_text(forest, threads):
    model, texts = pydl.tasks.load(forest), [text for text, _ in tagged(300, 300, 1)]
    together = model.predict(texts, k=len(model.labels) + 1)
    assert all(sorted(label for label, _ in row) == sorted(model.labels) for row in together)
    assert [model.predict([text], k=len(model.labels))[0] for text in texts[::50]] == together[::50]


def test_one_labels_probabilities_do_not_depend_on_k(tmp_path):
    model, texts = train(tagged(3000, 1200, most=1, noise=0.5), tmp_path), ["t1x t900x w3", "", "unheard"]
    for few, every in zip(model.predict(texts, k=128), model.predict(texts, k=1200), strict=True):
        assert every[:128] == few
        assert sorted(label for label, _ in every) == sorted(model.labels)
        assert sum(chance for _, chance in every) == pytest.approx(1)


@pytest.mark.parametrize(("rare", "has_naive_bayes"), [(15, False), (599, False), (600, True)])
def test_naive_bayes_needs_enough_texts_of_each_label(tmp_path, rare, has_naive_bayes):
    train([(f"w{row} x{row % 9}", "ab"[row < rare]) for row in range(1500)], tmp_path)
    assert (pydl.load(tmp_path / "model.safetensors")["terms"]["repeat_weight"] == 0) == has_naive_bayes


def test_copies_answer_alike(forest):
    model = pydl.tasks.load(forest, mmap=True)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.predict(["t1x t7x"], k=4) == model.predict(["t1x t7x"], k=4)


@pytest.mark.parametrize("labels", [2, 1500])
def test_validation_estimates_the_test(tmp_path, rng, labels):
    """Many of the 1,500 labels have one text. Two labels get weights from naive Bayes, which must not see these."""
    examples = [(f"{text} n{rng.integers(2000)}", right) for text, right in tagged(4000, labels, 0, 1, 0.4)]
    data, new = examples[:2000], examples[2000:]
    accuracy = train(data, tmp_path).evaluate(new)["accuracy"]
    assert metrics(tmp_path)["valid_examples"] == 1000
    assert metrics(tmp_path)["valid_accuracy"] == pytest.approx(accuracy, abs=0.05)


def test_its_metrics_are_those_of_a_networks_epoch(tmp_path):
    data, valid = tagged(200, 10, noise=0.2), tagged(99, 10, 1, noise=0.2)
    model = train(data, tmp_path / "linear", valid=valid)
    train(data, tmp_path / "bag", model="bag", epochs=1)
    assert metrics(tmp_path / "linear").keys() >= metrics(tmp_path / "bag").keys()
    for key, examples in {"loss": data, "valid_loss": valid}.items():
        rows = zip(map(dict, model.predict([text for text, _ in examples], k=10)), examples, strict=True)
        expected = np.mean([-np.log([row[label] for label in right]).mean() for row, (_, right) in rows])
        assert metrics(tmp_path / "linear")[key] == pytest.approx(expected, rel=1e-4)
    assert pydl.tasks.plot(tmp_path / "linear").read_bytes().startswith(b"\x89PNG")


def test_the_model_learns_from_every_text(tmp_path):
    data = [(f"word{each}", f"label{each}") for each in range(60)]
    assert train(data, tmp_path).evaluate(data)["accuracy"] == 1
    assert "valid_accuracy" not in metrics(tmp_path)


def test_given_validation_texts_are_not_learnt_from(tmp_path):
    valid = [*tagged(99, 10, 1, noise=0.3), ("new", ["new"])]
    model = train(tagged(300, 10), tmp_path, valid=valid)
    assert "new" not in model.labels
    assert metrics(tmp_path)["valid_accuracy"] == model.evaluate(valid)["accuracy"] < 1


@pytest.mark.parametrize("most", [1, 3])
def test_probabilities_are_calibrated(tmp_path, most):
    model, new = train(tagged(3000, 12, 0, most, 0.3), tmp_path), tagged(3000, 12, 1, most, 0.3)
    rows = zip(model.predict([text for text, _ in new], k=12), new, strict=True)
    chances, truth = np.array([(chance, label in right) for row, (_, right) in rows for label, chance in row]).T
    for part in (chances < 0.1, chances > 0.5):
        assert chances[part].mean() == pytest.approx(truth[part].mean(), abs=0.05)
    assert chances.sum() == pytest.approx(truth.sum(), rel=0.05)


def test_calibration_finds_the_law_of_its_data(rng):
    logits = -np.sort(rng.normal(size=(20_000, 4)) * 3)
    is_right = rng.random(logits.shape) < 1 / (1 + np.exp(-(0.6 * logits - 0.3 * logits[:, :1] + 0.5)))
    fit = calibration.fitted(logits, is_right, False)
    assert (fit.slope, fit.rival, fit.shift) == pytest.approx((0.6, -0.3, 0.5), abs=0.04)
    winners = (0.4 * logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert calibration.fitted(logits, winners[:, None] == np.arange(4), True).slope == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize(
    "data",
    [[("a", "x")], [("a", "x"), ("b", "y"), ("c", "y")], [("a", ["x", "y"])], [("a", "x"), ("", "y"), ("", "y")]],
)
def test_tiny_sets(tmp_path, data):
    [row] = train(data, tmp_path).predict(["a"], k=2)
    assert dict(row)["x"] >= 0.5
    assert all(0 < chance <= 1 for _, chance in row)


def test_a_folder_keeps_to_one_run(tmp_path):
    data = tagged(60, 4)
    first = train(data, tmp_path / "a")
    written = (tmp_path / "a/model.safetensors").stat().st_mtime_ns
    assert train(data, tmp_path / "a").predict(["t1x"]) == first.predict(["t1x"])
    for options in ({"seed": 1}, {"ngrams": 1}, {"valid": data}, {"model": "bag"}):
        with pytest.raises(FileAccessError, match="already holds a model"):
            train(data, tmp_path / "a", **options)
    assert (tmp_path / "a/model.safetensors").stat().st_mtime_ns == written
    with locked(tmp_path / "b", ""), pytest.raises(FileAccessError, match="another run"):
        train(data, tmp_path / "b")


def test_auto_takes_a_network_for_its_options_and_its_folder(tmp_path):
    data = tagged(60, 4)
    assert not hasattr(train(data, tmp_path / "linear", ngrams=1), "model")
    assert isinstance(train(data, tmp_path / "bag", epochs=1).model, pydl.models.BagOfNgrams)
    assert isinstance(train(data, tmp_path / "bag").model, pydl.models.BagOfNgrams)
    with pytest.raises(FileAccessError, match="a network's run"):
        train(data, tmp_path / "bag", model="linear")
    with pytest.raises(FileAccessError, match="a linear one, and `epochs` is for a network"):
        train(data, tmp_path / "linear", epochs=9)


@pytest.mark.parametrize("option", [{"hidden": 4}, {"dropout": 0}, {"epochs": 2}, {"device": "cuda"}, {"lr": 1}])
def test_a_networks_option_is_refused(tmp_path, option):
    with pytest.raises(ArgumentError, match=f"`{next(iter(option))}` is for a network"):
        train("unread", tmp_path, model="linear", **option)


@pytest.mark.parametrize(
    ("options", "message"), [({"workers": 0}, "`workers`"), ({"address": "auto"}, "needs `workers`")]
)
def test_the_options_of_workers_are_checked_first(tmp_path, options, message):
    with pytest.raises(ArgumentError, match=message):
        train("unread", tmp_path, **options)


def test_a_set_without_common_words_is_refused(tmp_path):
    with pytest.raises(FileFormatError, match="Lower --min-count"):
        train(tagged(9, 4), tmp_path, min_count=10)
