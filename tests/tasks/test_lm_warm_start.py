"""`train_lm(init=...)`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl import tasks
from pydl.tasks._lm.networks import grown_network, new_network
from pydl.tasks._lm.settings import Settings
from support.texts import write_text

STORED = Path(__file__).parents[1] / "stored"
NEW_LINES = ["zebras graze on grass", "dogs chase big zebras"] * 400


@pytest.fixture(scope="module", params=["tree", "full"])
def base(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    tasks.train_lm(write_text(folder / "text"), folder, softmax=request.param, hidden=32, epochs=4, progress=False)
    return folder


@pytest.mark.parametrize("tied_width", [None, 6])
@pytest.mark.parametrize(("before", "after"), [("full", "full"), ("full", "tree"), ("tree", "tree")])
@pytest.mark.parametrize(("known", "size"), [(5, 6), (900, 910), (900, 2000)])
def test_growing_keeps_the_odds_of_the_old_words(rng, tied_width, before, after, known, size):
    settings = Settings(before, "lstm", 8, 1, 0.0, tied_width=tied_width)
    counts, vectors = rng.integers(1, 99, size).astype(float), rng.standard_normal((size, 4), np.float32)
    old = new_network(settings, counts[:known], vectors[:known] if before == "tree" else None, 0)
    new = grown_network(old, known - 1, replace(settings, softmax=after), counts, vectors, 0)
    tokens = pydl.tensor(rng.integers(0, known, (7, 2)))
    expected, got = (model.log_prob(model(tokens)[0]) for model in (old, new))
    assert got.shape == (14, size)
    np.testing.assert_allclose(got[:, :known].log_softmax(1).detach(), expected.detach(), atol=1e-4)
    if tied_width:  # On average, the new words are read as <unk> was.
        mean = new.embedding(pydl.arange(known, size)).mean(0)
        np.testing.assert_allclose(mean.detach(), old.embedding(pydl.tensor(known - 1)).detach(), atol=1e-5)


def test_it_learns_new_words_and_knows_the_old_text_better_than_a_new_model(base, tmp_path):
    old = tasks.load(base)
    model = tasks.train_lm(NEW_LINES, tmp_path / "on", init=base, epochs=20, progress=False)
    assert model.vocabulary == [*old.vocabulary, "zebras", "graze", "on", "grass"]
    assert model.generate("zebras graze", words=2, temperature=0) == "zebras graze on grass"
    fresh = tasks.train_lm(NEW_LINES, tmp_path / "fresh", hidden=32, epochs=10, progress=False)
    assert model.evaluate(base / "text")["bits_per_character"] < fresh.evaluate(base / "text")["bits_per_character"]


def test_the_same_call_goes_on_but_not_from_another_model(base, tmp_path):
    for epochs in (1, 2):
        tasks.train_lm(NEW_LINES, tmp_path, init=base, epochs=epochs, progress=False)
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2
    with pytest.raises(pydl.errors.TrainingError, match=r"init: \w+ there, none here"):
        tasks.train_lm(NEW_LINES, tmp_path, progress=False)


def test_a_model_of_version_1_is_gone_on_from(tmp_path):
    old = tasks.load(STORED / "lm-1.safetensors")
    model = tasks.train_lm(NEW_LINES, tmp_path, init=STORED / "lm-1.safetensors", progress=False)
    assert model.evaluate(NEW_LINES)["unknown"] == 0
    assert model.evaluate(NEW_LINES)["bits_per_character"] < old.evaluate(NEW_LINES)["bits_per_character"] / 2


def test_what_cannot_be_gone_on_from_is_named(base, tmp_path):
    for out, options, message in [
        (tmp_path, {"init": base, "hidden": 8}, "`hidden` is 8, but the model in .* has 32"),
        (tmp_path, {"init": STORED / "image-1.safetensors"}, "needs a language model"),
        (base, {"init": base / "model.safetensors"}, "the same run"),
    ]:
        with pytest.raises(pydl.errors.ArgumentError, match=message):
            tasks.train_lm(NEW_LINES, out, **options)


def test_the_new_branch_starts_as_likely_as_unknown_words_were_however_deep(rng):
    settings, counts = Settings("tree", "lstm", 8, 1, 0.0, tied_width=4), np.arange(1000.0, 0, -1)
    vectors = rng.standard_normal((1000, 4), np.float32)
    new = grown_network(new_network(settings, counts[:900], vectors[:900], 0), 899, settings, counts, vectors, 0)
    chances = new.log_prob(pydl.zeros(1, 4))[0].exp()
    assert chances[900:].sum().item() == pytest.approx(chances[899].item(), rel=1e-4)


def test_a_run_that_only_does_harm_keeps_the_model_that_it_began_with(base, tmp_path, caplog):
    for _ in range(2):  # The second time it has ended already.
        lines = ["mice small chase cats"] * 200
        model = tasks.train_lm(lines, tmp_path, valid=base / "text", init=base, progress=False)
        assert model.score(lines[:1]) == tasks.load(base).score(lines[:1])
    assert "its weights are kept" in caplog.text
