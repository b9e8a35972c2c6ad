"""Thresholds, F1, nDCG and the report, against plain loops over what `predict` gives."""

import csv
import io
import json
import math
from collections import Counter

import numpy as np
import pytest

import pydl
from pydl.cli import main
from pydl.errors import ArgumentError
from pydl.tasks._text import trained as text_models
from support.texts import tagged

NEW = [*tagged(300, 14, 1, noise=0.3), ("t1x", ["=odd\x1b[0m", "l1"]), ("", ["l11"])]
TEXTS, RIGHTS = [text for text, _ in NEW], [set(labels) for _, labels in NEW]


@pytest.fixture(scope="module", params=[("linear", 3), ("linear", 1), ("bag", 3)], ids=str)
def run(request, tmp_path_factory):
    """The folder, and whether its training texts had several labels."""
    (model, most), folder = request.param, tmp_path_factory.mktemp("run")
    pydl.tasks.train_text(tagged(600, 12, 0, most, 0.3), folder, valid=NEW, model=model, progress=False)
    return folder, most > 1


def f1(given, labels):
    hits = sum(len(row & right & labels) for row, right in zip(given, RIGHTS, strict=True))
    return 2 * hits / sum(len(each & labels) for each in given + RIGHTS)


@pytest.mark.parametrize(("k", "threshold"), [(1, "auto"), (3, 0.2), (20, 1)])
def test_each_figure(run, k, threshold, monkeypatch):
    monkeypatch.setattr(text_models, "EXAMPLES_AT_ONCE", 50)
    model = pydl.tasks.load(run[0])
    results, k = model.evaluate(NEW, k=k, threshold=threshold, report=True), min(k, 12)
    ranked = [[label for label, _ in row] for row in model.predict(TEXTS, k)]
    given = [set(dict(row)) for row in model.predict(TEXTS, threshold=threshold)]
    gains = [
        sum(1 / math.log2(rank + 2) for rank, label in enumerate(row) if label in right)
        / sum(1 / math.log2(rank + 2) for rank in range(min(k, len(right))))
        for row, right in zip(ranked, RIGHTS, strict=True)
    ]
    labels = set().union(*given, *RIGHTS)
    assert results[f"ndcg_at_{k}"] == pytest.approx(np.mean(gains))
    assert results["micro_f1"] == pytest.approx(f1(given, labels))
    assert results["macro_f1"] == pytest.approx(np.mean([f1(given, {label}) for label in labels]))
    assert {row["label"] for row in results["labels"]} == labels
    for row in results["labels"]:
        pairs = np.array(
            [(row["label"] in own, row["label"] in right) for own, right in zip(given, RIGHTS, strict=True)]
        )
        hits, (count, wanted) = pairs.all(1).sum(), pairs.sum(0)
        expected = hits / max(count, 1), hits / max(wanted, 1), f1(given, {row["label"]}), wanted
        assert (row["precision"], row["recall"], row["f1"], row["examples"]) == pytest.approx(expected)
    wrong = Counter(
        (label, row[0]) for row, right in zip(ranked, RIGHTS, strict=True) if row[0] not in right for label in right
    )
    assert [row["examples"] for row in results["confusions"]] == [count for _, count in wrong.most_common(20)]
    assert all(wrong[row["label"], row["predicted"]] == row["examples"] for row in results["confusions"])


def test_training_chooses_the_best_threshold_for_the_held_out_texts(run):
    model = pydl.tasks.load(run[0])
    results = model.evaluate(NEW)
    assert ("threshold" in results) == run[1]
    if run[1]:
        assert results["micro_f1"] >= max(model.evaluate(NEW, threshold=at / 20)["micro_f1"] for at in range(1, 20))
    else:
        assert model.predict(TEXTS, threshold="auto") == model.predict(TEXTS)


def test_a_threshold_cuts_the_ranking(run):
    model = pydl.tasks.load(run[0])
    expected = [[pair for pair in row if pair[1] >= 0.1] for row in model.predict(TEXTS, 12)]
    assert model.predict(TEXTS, threshold=0.1) == expected
    assert max(map(len, expected)) > 2
    for k in (1, 2):
        assert model.predict(TEXTS, k, threshold=0.1) == [row[:k] for row in expected]
    for wrong in (-0.1, 1.5, math.nan, "half", [0.5]):
        with pytest.raises(ArgumentError, match="`threshold` must be from 0 to 1"):
            model.predict(TEXTS, threshold=wrong)


def test_the_commands(run, tmp_path, capsys):
    model, path = pydl.tasks.load(run[0]), tmp_path / "new.jsonl"
    path.write_text("".join(json.dumps({"text": text, "labels": labels}) + "\n" for text, labels in NEW))

    def output(command, *flags):
        assert main([command, str(run[0]), str(path), *flags]) == 0
        return capsys.readouterr().out

    assert json.loads(output("eval", "--json", "--report")) == model.evaluate(NEW, report=True)
    assert "\n=odd\\x1b[0m\t0.0\t0.0\t0.0\t1\n" in output("eval", "--report", "--threshold", "auto")
    expected = model.predict(TEXTS, threshold=0.4)
    lines = output("predict", "--threshold", "0.4").split("\n")[:-1]
    assert [line.split()[::2] for line in lines] == [list(dict(row)) for row in expected]
    rows = list(csv.DictReader(io.StringIO(output("predict", "--threshold", "0.4", "--csv"))))
    assert [row["label"] for row in rows] == [label for row in expected for label in dict(row) or [""]]
    truths = [row["true_labels"] for row in csv.DictReader(io.StringIO(output("predict", "--csv")))]
    assert truths == [*(", ".join(labels) for _, labels in NEW[:-2]), "'=odd\\x1b[0m, l1", "l11"]


def test_a_networks_held_out_texts_do_not_favour_common_labels(tmp_path):
    """Half the texts have one of two easy labels. The others have one of 400 that nothing gives away."""
    data = [(f"w{at % 2}", f"easy{at % 2}") for at in range(2000)] + [("other", f"l{at % 400}") for at in range(2000)]
    pydl.tasks.train_text(data, tmp_path, epochs=1, progress=False)
    assert json.loads((tmp_path / "metrics.jsonl").read_text())["valid_accuracy"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("options", [{}, {"k": 4}, {"threshold": "auto"}, {"k": 2, "threshold": 0.1}])
def test_a_list_of_strings_is_answered_as_any_other_source(run, options):
    """A short one is not given to the reader."""
    model, texts = pydl.tasks.load(run[0]), [*TEXTS[:20], "", " ", "__label__l1 T1X", "\ud800\0", "a,b\nc"]
    assert model.predict(texts, **options) == model.predict(iter(texts), **options)
    assert model.predict([], **options) == []
    for wrong in ({"k": 0}, {"k": 1.0}, {"threshold": 2}):
        with pytest.raises(ArgumentError, match=next(iter(wrong))):
            model.predict(texts, **options | wrong)
